"""A typing error in the `source` column must not drop the marks of the other rows."""

import pytest

from vidrift import VidriftError, read_manifest


def test_an_unknown_value_among_accepted_rows_is_an_error(tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text("path,label,source\na.mp4,x,accepted\nb.mp4,y,manaul\n")
    with pytest.raises(VidriftError, match="manaul"):
        read_manifest(path, check_files=False)
