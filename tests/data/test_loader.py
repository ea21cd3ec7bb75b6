"""A thread makes the batches that the plain loader would."""

import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from lightning import Trainer
from lightning.pytorch.callbacks import LambdaCallback

from vmr_zoo import InputError, UniVTG
from vmr_zoo.data import MomentDataModule, base
from vmr_zoo.data.loader import PrefetchingLoader, _side_stream
from vmr_zoo.data.mixed import dataset_of
from vmr_zoo.data.samples import collate

QUIET = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def collators(monkeypatch):
    """The threads that have collated."""
    found = set()
    monkeypatch.setattr(base, "collate", lambda x: found.add(threading.current_thread()) or collate(x))
    return found


def trained(root, epochs=2, ckpt_path=None, accelerator="cpu", trainer_options=(), **options):
    torch.manual_seed(0)
    data, videos = MomentDataModule(root, batch_size=4, max_clips=16, **options), []
    model = UniVTG(data.video_dim, data.text_dim, hidden_dim=16, layers=1)
    note = LambdaCallback(on_train_batch_start=lambda trainer, model, batch, index: videos.append(batch.video.cpu()))
    limits = dict(trainer_options) or {"limit_train_batches": 3}
    trainer = Trainer(accelerator=accelerator, devices=1, max_epochs=epochs, callbacks=note, **limits, **QUIET)
    trainer.fit(model, data, ckpt_path=ckpt_path)
    return SimpleNamespace(trainer=trainer, model=model, data=data, videos=videos, weights=model.state_dict())


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
def test_crops_weights_answers_and_resuming_are_those_of_the_plain_loader(workers, data_folder, tmp_path):
    plain, ahead = trained(data_folder), trained(data_folder, prefetch=True, num_workers=workers)
    assert isinstance(loader := ahead.trainer.train_dataloader, PrefetchingLoader) and dataset_of(loader).crops
    trained(data_folder, 1, prefetch=True).trainer.save_checkpoint(tmp_path / "half.ckpt")
    resumed = trained(data_folder, ckpt_path=tmp_path / "half.ckpt", prefetch=True, num_workers=workers)
    torch.testing.assert_close((ahead.videos, ahead.weights), (plain.videos, plain.weights), rtol=0, atol=0)
    torch.testing.assert_close(resumed.weights, plain.weights, rtol=0, atol=0)
    assert ahead.trainer.predict(ahead.model, ahead.data) == plain.trainer.predict(plain.model, plain.data)
    assert isinstance(ahead.trainer.predict_dataloaders, PrefetchingLoader)  # Lightning has made it anew.


def test_the_thread_collates_fills_the_cache_and_ends(data_folder, collators):
    run = trained(data_folder, prefetch=True, crop=False)
    assert collators and threading.current_thread() not in collators
    for thread in collators:
        thread.join(10)
        assert not thread.is_alive()
    for file in data_folder.rglob("*.npz"):
        file.unlink()
    assert not isinstance(loader := run.data.train_dataloader(), PrefetchingLoader) and sum(map(len, loader)) == 12


@pytest.mark.parametrize("options", [{}, {"prefetch": True, "trainer_options": {"overfit_batches": 2}}])
def test_there_is_no_thread_on_a_cpu_unless_asked_nor_for_crops_without_seeds(options, data_folder, collators):
    trained(data_folder, **options)
    assert collators == {threading.current_thread()}


@pytest.mark.parametrize("hook", [None, "on_before_batch_transfer", "transfer_batch_to_device"])
def test_a_gpu_gets_the_thread_by_default_which_moves_batches_unless_the_user_has_a_hook(hook, data_folder):
    data = type("Own", (MomentDataModule,), {hook: lambda self, batch, *_: batch} if hook else {})(data_folder)
    model, gpu = UniVTG(data.video_dim, data.text_dim, hidden_dim=16, layers=1), torch.device("cuda", 0)
    data.trainer = Trainer(accelerator="cpu", **QUIET)
    data.trainer.strategy.connect(model)
    data.trainer.strategy._root_device, data.trainer.training = gpu, True
    assert isinstance(loader := data.train_dataloader(), PrefetchingLoader) and loader.pin_memory
    assert loader.device == (None if hook else gpu)


def test_a_file_that_cannot_be_read_gives_the_same_error(data_folder):
    path, errors = data_folder / "text/qid3.npz", []
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 255  # Its header is whole, so only reading it tells.
    path.write_bytes(content)
    for prefetch in (False, True):
        data = MomentDataModule(data_folder, batch_size=2)
        loader = PrefetchingLoader if prefetch else torch.utils.data.DataLoader
        with pytest.raises(InputError, match=r"Cannot read .*qid3\.npz") as error:
            list(loader(data.dataset("train"), collate_fn=collate))
        errors.append(str(error.value))
    assert errors[0] == errors[1]


def test_a_gpus_copy_is_on_one_side_stream_and_ends_before_the_batch_is_given(make_batch, monkeypatch, request):
    """With a stand-in for CUDA's streams."""
    calls, batch, gpu = [], make_batch((5, 3, [(0, 2)])), torch.device("cuda", 1)

    def note(*call):
        assert threading.current_thread() is not threading.main_thread()
        calls.append(call)

    @contextmanager
    def within(stream):
        note("enter", stream)
        yield
        note("exit")

    def stream(device, priority=0):
        priorities.append(priority)
        return side

    side, priorities = SimpleNamespace(synchronize=lambda: note("wait")), []
    _side_stream.cache_clear()
    request.addfinalizer(_side_stream.cache_clear)
    fakes = {"Stream": stream, "current_stream": lambda _: "main", "stream": within}
    for name, fake in (fakes | {"set_device": lambda x: note("device", x)}).items():
        monkeypatch.setattr(torch.cuda, name, fake)
    monkeypatch.setattr(type(batch), "to", lambda x, device, non_blocking: note("copy", device, non_blocking) or x)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda _, stream: note("keep for", stream))
    for _ in range(2):
        assert len([*PrefetchingLoader([batch], batch_size=None, collate_fn=lambda x: x, device=gpu)]) == 1
    kept = [("keep for", "main")] * sum(isinstance(x, torch.Tensor) for x in vars(batch).values())
    assert calls == [("device", gpu), ("enter", side), ("copy", gpu, True), ("exit",), *kept, ("wait",)] * 2
    assert priorities == [-1]  # A CUDA graph is captured on a stream of priority 0.


@pytest.mark.gpu
def test_a_gpu_gets_the_same_batches_from_the_thread_by_default(data_folder):
    ahead, plain = (trained(data_folder, accelerator="cuda", prefetch=x) for x in (None, False))
    assert ahead.trainer.train_dataloader.device.type == "cuda"
    torch.testing.assert_close(ahead.videos, plain.videos, rtol=0, atol=0)


@pytest.mark.gpu
def test_a_capture_survives_the_threads_copies_on_whichever_stream_it_gets(make_batch):
    """It is captured as torch.compile does, while the thread pins and copies a batch."""
    batch, x = make_batch((5, 3, [(0, 2)])), torch.zeros(1, device="cuda")
    for _ in range(33):  # More than torch has streams.
        capturing = threading.Event()

        def held(index, capturing=capturing):
            assert index == 0 or capturing.wait(20)
            return batch

        batches = iter(PrefetchingLoader([0, 1], batch_size=None, collate_fn=held, pin_memory=True, device=x.device))
        next(batches)
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            x.add_(1)
            capturing.set()
            moved = next(batches)
        graph.replay()
        assert torch.equal(moved.video.cpu(), batch.video)
    assert x.item() == 33
