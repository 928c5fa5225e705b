import ml_dtypes
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from probegeom.data.arrays import find_array_files, open_arrays
from probegeom.data.given_activations import read_contents, read_layers
from probegeom.errors import InputError

LABELS = np.array([1, 0, 1, 0])
STACK = np.arange(24, dtype=np.float32).reshape(2, 4, 3)


def layers_of(path):
    with open_arrays(path) as file:
        return {layer: array.tolist() for layer, array in read_layers(file, 4)}


@pytest.mark.parametrize(
    "arrays",
    [
        {"layer_3": STACK[0], "layer_12": STACK[1]},
        {"layer12": STACK[1].astype(np.float16), "3": STACK[0].astype(ml_dtypes.bfloat16)},
        {"activations": STACK, "layers": [3, 12]},
        {"X": STACK.swapaxes(0, 1), "layers": [3, 12]},
    ],
)
def test_usual_layouts_give_the_same_layers(arrays, tmp_path):
    np.savez(tmp_path / "a.npz", labels=LABELS, **arrays)
    assert layers_of(tmp_path / "a.npz") == {3: STACK[0].tolist(), 12: STACK[1].tolist()}


def test_bfloat16_safetensors_from_torch(tmp_path):
    tensors = {
        "activations": torch.tensor(STACK[0] * 1024).bfloat16(),
        "y": torch.tensor(LABELS) > 0,
    }
    save_file(tensors, tmp_path / "a.safetensors")
    assert layers_of(tmp_path / "a.safetensors") == {0: (STACK[0] * 1024).tolist()}
    assert read_contents(tmp_path / "a.safetensors").labels == [1, 0, 1, 0]


def test_labels_groups_and_copies(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, layer_1=STACK[0][[0, 1, 2, 0]], labels=[1, -1, np.nan, 1], groups=[7.0, 7, 8, 9])
    domain = read_contents(path).as_domain(path)
    assert (domain.labels, domain.groups) == ([1, 0, None, 1], ["7", "7", "8", "9"])
    assert domain.rows[0].text == domain.rows[3].text != domain.rows[1].text
    assert "1 rows repeat" in domain.notes[0]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"layer_1": STACK[0]}, "no array 'labels' among layer_1"),
        ({"labels": LABELS, "states": STACK[0]}, "named like 'layer_6'"),
        ({"labels": [0, 1, 2, 1], "layer_1": STACK[0]}, "holds 0, 1, 2"),
        ({"labels": LABELS[:3], "layer_1": STACK[0]}, r"shape \(4, 3\), but 3 labels"),
        ({"labels": LABELS, "layer_1": STACK[0], "groups": [1]}, "one value a row"),
        ({"labels": LABELS, "layer_1": np.where(STACK[0] == 7, np.inf, 0)}, r"index \[2, 1\]"),
        ({"labels": LABELS, "activations": STACK}, "axis of layers is unclear"),
        ({"labels": LABELS, "x": np.ones((4, 4, 3)), "layers": range(4)}, "unclear"),
        ({"labels": LABELS, "layer_1": STACK[0], "groups": [None] * 4}, "unsafe to load"),
    ],
)
def test_a_bad_file_is_explained(arrays, message, tmp_path):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=f"a.npz.*{message}"):
        read_contents(tmp_path / "a.npz")


@pytest.mark.parametrize("name", ["a.npz", "a.safetensors"])
def test_a_damaged_file_is_explained(name, tmp_path):
    (tmp_path / name).write_bytes(b"PK\x03\x04 cut short")
    with pytest.raises(InputError, match="damaged"):
        read_contents(tmp_path / name)


def test_a_glob_finds_arrays_in_a_folder_with_brackets(tmp_path):
    (folder := tmp_path / "run [2]").mkdir()
    (folder / "a.npz").touch()
    assert find_array_files(f"{folder}/*.npz") == [folder / "a.npz"]


@pytest.mark.parametrize("name", ["a.npz", "by_column.npz", "a.safetensors"])
def test_blocks_make_up_the_array_and_count_its_rows(name, tmp_path, monkeypatch):
    monkeypatch.setattr("probegeom.data.arrays.BLOCK_NUMBERS", 9)
    arrays = {"good": STACK[0], "bad": np.where(STACK[0] == 10, np.nan, 0)}
    np.savez(tmp_path / "a.npz", **arrays)
    np.savez(tmp_path / "by_column.npz", **{k: np.asfortranarray(v) for k, v in arrays.items()})
    save_file({k: torch.tensor(v) for k, v in arrays.items()}, tmp_path / "a.safetensors")
    with open_arrays(tmp_path / name) as file:
        np.testing.assert_array_equal(np.concatenate(list(file.float_blocks("good"))), STACK[0])
        with pytest.raises(InputError, match=r"index \[3, 1\]"):
            list(file.float_blocks("bad"))
