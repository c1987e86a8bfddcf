import hashlib
import json
import shutil
from functools import partial

import pytest
import torch
from bundles import rebundle
from safetensors.torch import save_file

from surgphase.admin.scaffold import create_from_bundle
from surgphase.errors import UserError
from surgphase.inference.bundle import FORMAT, INDEX, Bundle
from surgphase.models.teacher import Teacher
from surgphase.models.weights import read_weights, write_weights


@pytest.fixture
def folder(model_folder, tmp_path):
    return shutil.copytree(model_folder, tmp_path / "my model")


def edit_index(folder, change):
    index = json.loads((folder / INDEX).read_text())
    change(index)
    (folder / INDEX).write_text(json.dumps(index))


def test_models_that_share_a_cnn_store_it_once(folder):
    roles = sorted(path.name.split("-")[0] for path in folder.iterdir())
    assert roles == ["arst", INDEX, "cnn", "student", "teacher"]


@pytest.mark.parametrize("role", ["cnn", "teacher", "student", "arst"])
@pytest.mark.parametrize("damage", ["missing", "cut short", "one bit"])
def test_a_damaged_file_is_refused_by_name(folder, role, damage):
    [path] = folder.glob(f"{role}-*")
    data = path.read_bytes()
    path.unlink()
    if damage != "missing":
        path.write_bytes(data[:-1] + (b"" if damage == "cut short" else bytes([data[-1] ^ 1])))
    with pytest.raises(UserError, match=f"my model is damaged: {path.name}"):
        Bundle(folder)


@pytest.mark.parametrize("data", [b"", b"{", b"[]", b"null", b'{"format": "1"}', b"\xff\xfe\0"])
def test_an_unreadable_index_is_refused_by_name(folder, data):
    (folder / INDEX).write_bytes(data)
    with pytest.raises(UserError, match=f"my model is damaged: {INDEX}"):
        Bundle(folder)


@pytest.mark.parametrize(
    "change",
    [
        lambda index: index["phases"].pop(),
        lambda index: index["video"].update(size=96),
        lambda index: index["video"].pop("fps"),
        lambda index: index["models"]["student"].update(cnn="../elsewhere.safetensors"),
    ],
)
def test_an_index_that_does_not_fit_the_weights(folder, change):
    edit_index(folder, change)
    with pytest.raises(UserError, match=f"my model is damaged: .*{INDEX}"):
        bundle = Bundle(folder)
        bundle.cnn("student")
        bundle.temporal("student")


def with_file(folder, role, write):
    """In place of that role's weights, under the name that its hash gives it."""
    [old] = folder.glob(f"{role}-*")
    write(old)
    name = f"{role}-{hashlib.sha256(old.read_bytes()).hexdigest()[:32]}.safetensors"
    old.rename(folder / name)
    (folder / INDEX).write_text((folder / INDEX).read_text().replace(old.name, name))


def changed(state=lambda state: state, arguments=lambda arguments: arguments):
    def write(path):
        old = read_weights(path)
        write_weights(path, state(old[0]), arguments(old[1]))

    return write


JUNK = {
    "text": lambda path: path.write_text("no weights at all"),
    "no metadata": lambda path: save_file({"a": torch.ones(1)}, path),
    "other weights": changed(state=lambda _: {"a": torch.ones(1)}),
    "NaNs": changed(state=lambda state: {key: each * torch.nan for key, each in state.items()}),
    "no arguments": changed(arguments=lambda _: []),
    "other arguments": changed(arguments=lambda old: dict.fromkeys(old, "junk")),
    "more arguments": changed(arguments=lambda old: old | {"arguments": {"junk": 1}}),
}


@pytest.mark.parametrize("role", ["cnn", "teacher", "student"])
@pytest.mark.parametrize("junk", JUNK)
def test_junk_with_a_matching_hash_starts_no_workspace(folder, tmp_path, role, junk):
    with_file(folder, role, JUNK[junk])
    with pytest.raises(UserError, match=r"is damaged|does not fit"):
        create_from_bundle(tmp_path / "new", Bundle(folder))
    assert not (tmp_path / "new").exists()


def test_nor_does_a_student_in_the_teachers_place(folder, tmp_path):
    with_file(folder, "teacher", partial(shutil.copyfile, next(folder.glob("student-*"))))
    with pytest.raises(UserError, match="is not the teacher"):
        create_from_bundle(tmp_path / "new", Bundle(folder))


@pytest.mark.parametrize("pattern", ["README.md", INDEX, "cnn-*"])
def test_no_link_out_of_a_bundle_is_followed_into_a_workspace(folder, tmp_path, pattern):
    (folder / "README.md").write_text("private")
    [path] = folder.glob(pattern)
    path.symlink_to(path.rename(tmp_path / "local"))
    with pytest.raises(UserError, match="is a link to"):
        create_from_bundle(tmp_path / "new", Bundle(folder))
    assert not (tmp_path / "new").exists()


def test_a_newer_format_is_not_taken_for_damage(folder):
    edit_index(folder, lambda index: index.update(format=FORMAT + 1, models="anything"))
    with pytest.raises(UserError, match=rf"my model has format {FORMAT + 1}.*Upgrade"):
        Bundle(folder)


def test_the_stride_of_format_2_is_ignored(folder):
    edit_index(folder, lambda index: index.update(format=2, stride=10))
    assert Bundle(folder).models == ["teacher", "student", "arst"]


def test_a_folder_that_is_no_bundle(tmp_path):
    with pytest.raises(UserError, match=f"is not a model: it has no {INDEX}"):
        Bundle(tmp_path)


def test_a_new_export_leaves_no_old_weights_and_is_never_mixed_with_them(model_folder, folder):
    opened = Bundle(folder)
    rebundle(model_folder, folder, student=model_folder / opened.files("teacher").temporal)
    assert isinstance(Bundle(folder).temporal("student"), Teacher)
    assert len(list(folder.glob("student-*"))) == 1
    with pytest.raises(UserError, match="has been replaced"):
        opened.temporal("student")
