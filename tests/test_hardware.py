import pytest
import torch

from vidrift import hardware

CPU = torch.device("cpu")


@pytest.fixture
def two_threads():
    previous_count = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(previous_count)


def test_missing_cpu_capabilities_are_logged_and_select_fp32(monkeypatch, caplog):
    monkeypatch.delattr(torch.cpu, "get_capabilities", raising=False)
    caplog.set_level("DEBUG", "vidrift")
    assert hardware.get_inference_dtype(CPU) == torch.float32
    assert "no avx512_bf16" in caplog.text


def test_map_batches_processes_every_batch_with_a_bounded_prefetch(two_threads):
    completed, backlogs = [], []

    def iter_batches():
        for index in range(200):
            backlogs.append(index - len(completed))
            yield index

    hardware.map_batches(completed.append, iter_batches(), CPU)
    assert sorted(completed) == list(range(200))
    assert max(backlogs) <= 2
    assert torch.get_num_threads() == 2


def test_map_batches_propagates_an_error(two_threads):
    with pytest.raises(ZeroDivisionError):
        hardware.map_batches(lambda batch: 1 / batch, iter([2, 1, 0, 3]), CPU)
