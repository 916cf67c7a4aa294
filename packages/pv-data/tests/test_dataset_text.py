import pytest
from hypothesis import given
from hypothesis import strategies as st

from pv_data import PointDataError
from pv_data.datasets.text import read_table


@pytest.mark.parametrize("data", [b"1 2.5\n-3 4\n", b"\xef\xbb\xbf1\t2.5 \r\n\r\n \r\n-3  4e0", b"1 2.5\r-3 4\r"])
def test_a_table_as_people_save_it(tmp_path, data):
    (path := tmp_path / "t.txt").write_bytes(data)
    assert read_table(path, 2).tolist() == [[1, 2.5], [-3, 4]]


@given(
    lines=st.lists(st.sampled_from(["1 2", ""])),
    bad=st.sampled_from(["1", "1 2 3", "1,2", "x y", "1 nan", "inf 1", "1 2 # no", "1 \udcff"]),
    rest=st.lists(st.sampled_from(["1 2", "", "?"])),
)
def test_the_first_wrong_line_is_named(tmp_path_factory, lines, bad, rest):
    path = tmp_path_factory.getbasetemp() / "wrong.txt"
    path.write_text("\n".join([*lines, bad, *rest]), "utf-8", "surrogateescape")
    with pytest.raises(PointDataError, match=f"wrong.txt: line {len(lines) + 1}: expected 2 finite numbers"):
        read_table(path, 2)


def test_mending_and_empty_files(tmp_path):
    (path := tmp_path / "t.txt").write_text("1,2\n3?4\n")
    assert read_table(path, 2, delimiter=",", mend=lambda line: line.replace("?", ",")).tolist() == [[1, 2], [3, 4]]
    path.write_text("\n")
    assert read_table(path, 2).shape == (0, 2)
