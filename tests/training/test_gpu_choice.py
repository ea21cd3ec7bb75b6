"""What a recipe for a GPU does on machines that have none to use. Each machine is played by patching `torch.cuda`."""

import re
from pathlib import Path

import pytest
import torch
import yaml

from vmr_zoo import InputError, from_recipe, load
from vmr_zoo.training.devices import gpu_problem, usable_accelerator

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
CUDA_12_6 = ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"]
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12020). Please update your GPU driver"
PIP = r"\n  pip install torch==[\d.]+\+cu126 --index-url https://download.pytorch.org/whl/cu126"
FULL_SIZE = "_(qvh|charades|activitynet)"
DETR = "--config=moment_detr_qvh", "--data.root=root", "--model.hidden_dim=8", "--trainer.max_epochs=1"


@pytest.fixture
def machine(monkeypatch):
    def play(gpus=(), error=None, kernels=CUDA_13, built=True):
        def init():
            if error:
                raise RuntimeError(error)

        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
        monkeypatch.setattr(torch.version, "cuda", "13.0" if built else None)
        fakes = {"init": init, "get_arch_list": lambda: kernels, "device_count": lambda: len(gpus)}
        fakes |= {"get_device_capability": lambda n: gpus[n], "get_device_name": lambda n: "Card"}
        for name, fake in (fakes | {"is_available": lambda: bool(gpus)}).items():
            monkeypatch.setattr(torch.cuda, name, fake)

    return play


def test_every_full_size_recipe_asks_for_a_gpu_and_no_other_does(repository):
    for path in (repository / "recipes").glob("*.yaml"):
        trainer = yaml.safe_load(path.read_text())["trainer"]
        is_full_size = re.search(FULL_SIZE, path.stem)
        wanted = ("cuda", "bf16-mixed") if is_full_size else (None, None)
        assert (trainer.get("accelerator"), trainer.get("precision")) == wanted, path.name


@pytest.mark.parametrize(
    ("setup", "reason"),
    [
        ({"built": False}, f"was built without CUDA.*{PIP}"),
        ({"error": OLD_DRIVER}, f"driver is too old for this torch's CUDA 13.0.*{PIP}"),
        ({"gpus": [(7, 0)]}, f"no kernels for the Card.*{PIP}"),
        ({"gpus": [(6, 1), (9, 0)]}, "no kernels for the Card. CUDA_VISIBLE_DEVICES"),
        ({"gpus": [(12, 0)], "kernels": CUDA_12_6}, "no kernels for the Card. Install a torch for a later CUDA"),
        ({"error": "No CUDA GPUs are available"}, "no device: No CUDA GPUs are available. Check nvidia-smi"),
    ],
)
def test_fit_stops_before_it_reads_or_writes_and_says_why(setup, reason, machine, vmr_zoo):
    machine(**setup)
    result = vmr_zoo("fit", "--config=drnet_qvh", "--data.root=nowhere")
    assert result.status == 1 and re.search(reason, result.err) and "--trainer.accelerator cpu" in result.err
    assert not [*Path().iterdir()]


@pytest.mark.slow
def test_the_fit_of_every_full_size_recipe_stops_without_a_gpu(machine, vmr_zoo, repository):
    machine(built=False)
    names = [x.stem for x in (repository / "recipes").glob("*.yaml") if re.search(FULL_SIZE, x.stem)]
    assert {"ddcnet_charades_clip_slowfast", "ddcnet_activitynet_clip_slowfast"} < {*names}
    for name in names:
        result = vmr_zoo("fit", f"--config={name}", "--data.root=nowhere")
        assert result.status == 1 and "finds none that it can use" in result.err, name
    assert not [*Path().iterdir()]


@pytest.mark.parametrize(
    ("gpus", "kernels"),
    [
        ([(8, 9)], CUDA_13),
        ([(13, 0)], CUDA_13),
        ([(7, 0)], CUDA_12_6),
        ([(9, 0), (6, 1)], CUDA_13),
        ([(9, 4)], ["gfx942"]),
    ],
)
def test_a_gpu_that_has_kernels_is_taken(gpus, kernels, machine):
    machine(gpus, kernels=kernels)
    assert gpu_problem() is None and usable_accelerator("auto", insists=True) == "cuda"


@pytest.mark.parametrize(("devices", "usable"), [([0], True), ("0,", True), ([1], False), (2, False), ("auto", False)])
def test_the_gpus_that_are_checked_are_the_runs(devices, usable, machine):
    machine([(9, 0), (6, 1)])
    assert (gpu_problem(devices) is None) == usable


def test_a_notebook_does_not_start_cuda_before_it_forks(machine, monkeypatch):
    machine([(9, 0)] * 2, error="CUDA was started")
    monkeypatch.setattr("sys.ps1", ">>> ", raising=False)
    for devices, error in ((1, "CUDA was started"), (2, "nowhere")):
        with pytest.raises(InputError, match=error):
            from_recipe("drnet_qvh", root="nowhere", settings={"trainer.devices": devices})


def test_a_small_recipe_passes_over_a_gpu_without_kernels(machine, caplog):
    machine([(7, 0)])
    assert usable_accelerator("auto", insists=True) == "cpu" and "no kernels" in caplog.text


@pytest.mark.slow
def test_all_but_training_does_without_the_gpu(machine, vmr_zoo, benchmark_files):
    machine(built=False)
    benchmark_files("qvhighlights")
    assert "accelerator: cuda" in vmr_zoo("fit", *DETR, "--print_config").out
    assert vmr_zoo("check", *DETR).status == 0
    assert vmr_zoo("fit", *DETR, "--trainer.accelerator=cpu").status == 0
    config = Path("runs/moment_detr_qvh/version_0/config.yaml")
    config.write_text(config.read_text().replace("accelerator: cpu", "accelerator: cuda"))  # As from a cluster.
    for flags in (DETR, [f"--config={config}"]):
        result = vmr_zoo("validate", *flags)
        assert result.status == 0 and "so the run uses the CPU" in result.err
    assert "finds none that it can use" in vmr_zoo("validate", *DETR, "--trainer.accelerator=cuda").err


@pytest.mark.slow
def test_weights_from_float32_are_scored_and_resumed_in_it(vmr_zoo, benchmark_files, monkeypatch):
    def precision(command, *flags):
        return re.search(r"Precision: (\S+)\.", vmr_zoo(command, *DETR, "--trainer.accelerator=cpu", *flags).err)[1]

    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    benchmark_files("qvhighlights")
    last = "runs/moment_detr_qvh/version_0/last.ckpt"
    assert precision("fit", "--trainer.precision=32-true") == precision("validate") == "32-true"
    assert precision("fit", f"--ckpt_path={last}", "--trainer.max_epochs=2") == "32-true"
    load(last).save_pretrained("saved")
    assert precision("validate", "--ckpt_path=saved") == "32-true"
    assert precision("validate", "--trainer.precision=bf16-mixed") == "bf16-mixed"
    assert precision("fit", f"--init_from={last}") == precision("validate") == "bf16-mixed"
