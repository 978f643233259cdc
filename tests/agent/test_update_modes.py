from copy import deepcopy

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils._python_dispatch import TorchDispatchMode

from seren_torchrl import make_env
from tests.helpers import DEVICES, make_small_agent, run_training

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Raised inside torch.compile.

CASES = [
    ("CartPole-v1", {"gate": "learned"}),
    ("Pendulum-v1", {"gate": "stochastic"}),
    ("Pendulum-v1", {"gate": "learned", "precision": "bfloat16"}),
]


def make_trained_agent(name, settings, device="cpu"):
    torch.manual_seed(0)
    env = make_env(name, seed=0).to(device)
    return run_training(make_small_agent(env, device=device, **settings), env, 80)


@pytest.mark.parametrize(("name", "settings"), CASES, ids=str)
def test_compiled_update_uses_one_graph_and_matches_eager(name, settings, monkeypatch):
    eager = make_trained_agent(name, settings)
    counter = CompileCounterWithBackend("aot_eager")
    original_compile = torch.compile
    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", lambda *args, **options: original_compile(*args, **options, backend=counter))
    compiled = make_trained_agent(name, {**settings, "update_mode": "compiled"})
    assert counter.frame_count == 3
    torch.testing.assert_close(
        compiled.state_dict(), eager.state_dict(), atol=1e-3 if "precision" in settings else 1e-5, rtol=1e-4
    )


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "Hopper-v5"])
@pytest.mark.parametrize(
    "settings",
    [
        {"method": "base"},
        {"method": "paper"},
        {"gate": "learned", "precision": "bfloat16", "rewards": "fresh"},
        {"gate": "stochastic", "precision": "float32", "exploiter": {"hidden": [256, 256], "prior_scale": 1.0}},
    ],
    ids=str,
)
def test_traced_update_matches_eager_bitwise(name, settings):
    eager, traced = make_trained_agent(name, settings), make_trained_agent(name, {**settings, "update_mode": "traced"})
    torch.testing.assert_close(traced.state_dict(), eager.state_dict(), atol=0, rtol=0)
    assert traced.get_diagnostics() == eager.get_diagnostics()


def test_eager_update_uses_modified_learning_rate():
    agent = make_trained_agent("CartPole-v1", {"method": "base"})
    learner = agent.learners["exploiter"]
    learner.optimizer.param_groups[0]["lr"] = 0.0
    initial_parameters = deepcopy(list(learner.loss.parameters()))
    learner.step(agent.buffer.sample(16))
    assert all(map(torch.equal, initial_parameters, learner.loss.parameters(), strict=True))


class HostSyncRecorder(TorchDispatchMode):
    """Records the operations that would synchronize a GPU with the host."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        is_mask_indexing = "index" in str(function) and any(
            getattr(x, "dtype", None) == torch.bool for x in args[1] or ()
        )
        if is_mask_indexing or any(
            name in str(function) for name in ("local_scalar", "nonzero", "masked_select", "lift_fresh")
        ):
            self.operations.append(function)
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(("name", "settings"), [*CASES, ("Pendulum-v1", {"method": "paper"})], ids=str)
def test_update_has_no_host_synchronization(name, settings):
    agent = make_trained_agent(name, settings)
    batch = agent.buffer.sample(16)
    with HostSyncRecorder() as recorder:
        for learner in agent.learners.values():
            learner.step(batch)
        assert not recorder.operations
        agent.cost().item()
        assert recorder.operations


@pytest.mark.filterwarnings("ignore::UserWarning:torch._inductor")  # Inductor suggests enabling TensorFloat32.
@pytest.mark.parametrize("device", DEVICES[1:])
@pytest.mark.parametrize(("name", "settings"), CASES, ids=str)
def test_compiled_update_changes_parameters_on_gpu(name, settings, device):
    torch.compiler.reset()
    agent = make_trained_agent(name, {**settings, "update_mode": "compiled"}, device)
    batch = agent.buffer.sample(16)
    assert batch["observation"].is_cuda
    for learner in agent.learners.values():
        initial_parameters = deepcopy(list(learner.loss.parameters()))
        assert learner.step(batch)["loss_value"].isfinite()
        assert not any(map(torch.equal, initial_parameters, learner.loss.parameters(), strict=True))
