"""The analyses of the PVCNN paper, each as a table and a chart with our measurement beside the published figure."""

from pathlib import Path

from .command import IGNORED, Command

ANALYSES = {
    "shapenet": "Table 1, Figure 4: latency and memory on ShapeNet Part",
    "s3dis": "Table 4, Figure 7: the same on S3DIS",
    "kitti": "Table 5: the same on KITTI",
    "throughput": "Figure 5: clouds per second",
    "resolution": "Table 2: the resolution sweep; trains each variant",
    "ablations": "Table 3: devoxelization and depth; trains each variant",
    "voxels": "Figure 2a: distinguishable points and memory against resolution",
    "breakdown": "Figure 2b: where the time goes",
    "abstraction": "Section 4.4: PVConv against set abstraction",
    "branches": "Figure 6: the two branches' responses on a shape",
}
COMMAND = Command("paper", __doc__, ANALYSES)


def main(argv=None):
    parser = COMMAND.parser()
    add = parser.add_argument
    add("--data", type=Path, metavar="FOLDER", help="a download of ShapeNet Part, in place of the sample's cars")
    add("--published", action="store_true", help="with --data: train by the published recipe, not a short one")
    add("--model", type=Path, metavar="RUN", help="branches: a trained PVCNN, in place of training one")
    add("--shape", metavar="SYNSET/ID", help="branches: the test shape, in place of the first")
    options = COMMAND.parse(parser, argv)
    if options.published and (options.quick or not options.data):
        parser.error("--published needs --data, and does not go with --quick")
    COMMAND.run(options, prepare)


def prepare(options, scratch, device):
    from .branches import load
    from .study import Study

    given = {key: getattr(options, key) for key in ("data", "published", "model", "shape")}
    study = Study(scratch, IGNORED if options.out == COMMAND.kept else options.out, device, **given)
    if options.model:  # a wrong model or download is refused before anything is measured
        load(options.model)
    if options.data:
        print(f"Data: {study.source}")
    return study


if __name__ == "__main__":
    main()
