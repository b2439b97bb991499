import shutil
import subprocess
import sys

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

from fl_peft.config import Machine
from fl_peft.errors import UserError
from fl_peft.models.hardware import choose_dtype
from fl_peft.models.pretrained import load_backbone


@pytest.fixture
def folder(checkpoint, tmp_path):
    return shutil.copytree(checkpoint(), tmp_path / "copy")


def test_fingerprint_follows_the_weights_and_not_the_path(checkpoint, folder):
    original = load_backbone(checkpoint()).fingerprint
    assert load_backbone(str(folder)).fingerprint == original
    assert load_backbone(checkpoint(seed=1)).fingerprint != original


def test_pickled_weights_need_consent(checkpoint, folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    with pytest.raises(UserError, match="--allow_pickle"):
        load_backbone(str(folder))
    loaded = load_backbone(str(folder), allow_pickle=True)
    assert loaded.fingerprint == load_backbone(checkpoint()).fingerprint


def test_a_checkpoint_with_a_hole_is_refused(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["encoder.layers.1.fc1.weight"]
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(UserError, match=r"no weights for encoder\.layers\.1\.fc1"):
        load_backbone(str(folder))


def test_another_family_is_refused(tmp_path):
    hf.BertConfig().save_pretrained(tmp_path)
    with pytest.raises(UserError, match="is a bert model"):
        load_backbone(str(tmp_path))


def test_a_missing_folder_lists_the_short_names(tmp_path):
    with pytest.raises(UserError, match="whisper-tiny"):
        load_backbone(str(tmp_path / "absent"))


@pytest.mark.parametrize(("native", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_bfloat16_is_chosen_only_with_instructions_for_it(native, dtype, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    assert choose_dtype(Machine(), torch.device("cpu")) == dtype


def test_models_need_no_flower_or_data_code():
    code = "import sys, fl_peft.models.classifier, fl_peft.models.pretrained; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"flwr", "wandb", "fl_peft.data"} & set(loaded)
