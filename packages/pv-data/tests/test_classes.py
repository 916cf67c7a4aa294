import pytest

from pv_data import class_table, parse_classes


def test_codes_with_gaps():
    table = class_table(parse_classes(["a=b = 65, 2", "roof=6"]))
    assert table[[65, 2, 6, 0, 255]].tolist() == [0, 0, 1, -1, -1]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["ground"], "NAME=CODE"),
        (["=2"], "NAME=CODE"),
        (["a=2;3"], "commas"),
        (["a=256"], "0 to 255"),
        (["a=2", "b=3,2"], "code 2 is given 2 times"),
        (["a=2", "a=3"], "name a is given 2 times"),
        (["a=7"], "noise"),
        (["\x1b[2J=2"], "printable"),
    ],
)
def test_bad_classes(texts, message):
    with pytest.raises(ValueError, match=message):
        parse_classes(texts)
