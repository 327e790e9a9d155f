import pytest

import hlo
from hlo.types import SourceLocation
from hlo.viz.pages.sources import Sources

CODE = "def f(x):\n    return x @ x\n"


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    (folder / "net").mkdir(parents=True)
    for path in (folder / "net/model.py", folder / "notes.txt", tmp_path / "outside.py"):
        path.write_text(CODE)
    (folder / "link.py").symlink_to(tmp_path / "outside.py")
    return folder


def test_a_path_is_found_by_its_end(project):
    for file in (str(project / "net/model.py"), "/cluster/job/net/model.py", r"C:\net\model.py"):
        assert Sources([project]).line(SourceLocation(file, 2, "f")) == "return x @ x"


def test_only_python_inside_the_folders_is_read(project):
    for file in (
        "notes.txt",
        "../outside.py",
        str(project.parent / "outside.py"),
        "link.py",
        "\0.py",
    ):
        assert Sources([project]).line(SourceLocation(file, 2)) is None


def test_a_file_that_does_not_fit_is_not_quoted(project):
    assert Sources([project]).line(SourceLocation("net/model.py", 2, "other")) is None
    assert Sources([project]).line(SourceLocation("net/model.py", 3, "f")) is None


def test_a_missing_folder_is_an_error(tmp_path):
    with pytest.raises(hlo.HloError, match="no folder"):
        Sources([tmp_path / "absent"])
