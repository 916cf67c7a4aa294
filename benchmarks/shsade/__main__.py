"""Tables I and II of the SHSADE paper: parameters, multiply-adds and latency, measured beside the published rows."""

from ..paper.command import Command

TABLES = {
    "semantickitti": "Table I: segmentation of SemanticKITTI",
    "modelnet40": "Table II: classification of ModelNet40",
}
COMMAND = Command("shsade", __doc__, TABLES)


def main(argv=None):
    COMMAND.run(COMMAND.parse(COMMAND.parser(), argv), lambda options, scratch, device: device)


if __name__ == "__main__":
    main()
