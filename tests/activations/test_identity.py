import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import huggingface_hub
import pytest
from huggingface_hub import errors
from tiny_models import save_tiny, tiny_model

from probegeom.activations.identity import identify_folder, identify_on_hub
from probegeom.errors import InputError
from probegeom.hashing import file_digest


def test_a_folder_is_identified_by_its_content(tiny_llama, tmp_path):
    original = identify_folder(tiny_llama, file_digest)
    assert (original.name, original.n_layers) == ("tiny-llama", 3)
    copy = Path(shutil.copytree(tiny_llama, tmp_path / "copy"))
    (copy / "README.md").write_text("Notes.")
    assert identify_folder(str(copy), file_digest).commit == original.commit
    save_tiny(copy, tiny_model(seed=1))
    assert identify_folder(str(copy), file_digest).commit != original.commit


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (errors.GatedRepoError, "is gated. Accept its terms.*hf auth login"),
        (errors.RepositoryNotFoundError, "did not supply it. Check model.name"),
        (errors.RevisionNotFoundError, "no revision 'v2'"),
    ],
)
def test_the_hubs_refusals_are_explained(error, message, monkeypatch):
    refusal = error("refused", response=Mock(headers={}))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", Mock(side_effect=refusal))
    with pytest.raises(InputError, match=message):
        identify_on_hub("lab/model", "v2")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("adapter_config.json", '{"peft_type": "IA3"}', "only a plain LoRA.*merge_and_unload"),
        ("config.json", '{"quantization_config": {"bits": 4}}', "is quantised"),
        ("config.json", '{"is_encoder_decoder": true}', "encoder-decoder"),
        ("config.json", "{", "no readable config.json"),
    ],
)
def test_unsupported_checkpoints_are_refused(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        identify_folder(str(tmp_path), file_digest)


def test_a_quantisation_is_found_inside_the_text_config(tiny_llama, tmp_path):
    folder = Path(shutil.copytree(tiny_llama, tmp_path / "copy"))
    text = {"num_hidden_layers": 3, "quantization_config": {"quant_method": "gptq", "bits": 4}}
    (folder / "config.json").write_text(json.dumps({"text_config": text}))
    assert identify_folder(str(folder), file_digest).quantisation == "gptq 4-bit"
