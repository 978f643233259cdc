"""Gates, which decide for each environment whether the Explorer acts."""

from collections.abc import Sequence

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor, nn

from seren_torchrl._utils.errors import SetupError
from seren_torchrl._utils.keys import to_key_list
from seren_torchrl.functional.schedules import Schedule, interpolate_schedule, is_valid_schedule
from seren_torchrl.modules.network import evaluate_network
from seren_torchrl.modules.policies import is_exploring, select_epsilon_greedy
from seren_torchrl.switching.critics import ExplorerCritic, SwitcherCritic


class Gate(nn.Module):
    """The base class of gates. Register the modules that a gate reads, so that weight syncs include them.

    Attributes:
        reads_proposals: If False, ``forward`` gets None for the proposals, and the actor skips a policy that is
            selected in no environment.

    Examples:
        >>> from tensordict import TensorDict
        >>> class FarFromOrigin(Gate):
        ...     reads_proposals = False
        ...
        ...     def forward(self, tensordict, proposals):
        ...         return tensordict["observation"].norm(dim=-1, keepdim=True) > 1
        >>> FarFromOrigin()(TensorDict(observation=torch.ones(4)), None)
        tensor([True])
    """

    reads_proposals = True

    def forward(self, tensordict: TensorDictBase, proposals: Tensor | None) -> Tensor:
        """Return the decision ``g`` as booleans ``[*batch, 1]``.

        Args:
            tensordict: The observations, ``[*batch]``.
            proposals: The Exploiter's action and the Explorer's, ``[2, *batch, *action_shape]``.
        """
        raise NotImplementedError


class LearnedGate(Gate):
    """Selects ``g = argmax_g Q_g(s, g)`` ε-greedily. :class:`QSwitcherLoss` trains it.

    Args:
        critic: ``Q_g``.
        epsilon: The probability of a uniform decision while exploring.

    Examples:
        >>> from tensordict import TensorDict
        >>> from torchrl.data import Categorical
        >>> from seren_torchrl import EnsembleValueModule
        >>> gate = LearnedGate(SwitcherCritic(EnsembleValueModule([nn.Linear(4, 2)], Categorical(2))))
        >>> gate(TensorDict(observation=torch.randn(5, 4), batch_size=[5]), torch.randint(6, (2, 5))).shape
        torch.Size([5, 1])
    """

    epsilon: Tensor

    def __init__(self, critic: SwitcherCritic, *, epsilon: float = 0.02) -> None:
        super().__init__()
        self.critic = critic
        self.reads_proposals = critic.uncertainty is not None
        self.register_buffer("epsilon", torch.tensor(float(epsilon)))

    def forward(self, tensordict: TensorDictBase, proposals: Tensor | None) -> Tensor:
        return select_epsilon_greedy(self.critic.mean(tensordict, proposals), self.epsilon).bool().unsqueeze(-1)


class ValueGapGate(Gate):
    """Switches where ``Q_re(s, a_1) - c > Q_re(s, a_0)`` (SEREN, Proposition 2). It needs no network and no loss.

    Args:
        critic: The Explorer's critic, ``Q_re``.
        cost: Returns c when called.

    Examples:
        >>> from tensordict import TensorDict
        >>> from torchrl.data import Categorical
        >>> from seren_torchrl import EnsembleValueModule, FixedCost
        >>> critic = ExplorerCritic(EnsembleValueModule([nn.Linear(4, 6)], Categorical(6)))
        >>> equal_proposals = torch.tensor([3, 3])
        >>> ValueGapGate(critic, FixedCost(0.01))(TensorDict(observation=torch.randn(4)), equal_proposals)
        tensor([False])
    """

    def __init__(self, critic: ExplorerCritic, cost: nn.Module) -> None:
        super().__init__()
        self.critic = critic
        self.cost = cost

    def forward(self, tensordict: TensorDictBase, proposals: Tensor | None) -> Tensor:
        exploiter_value, explorer_value = self.critic.mean(tensordict, proposals).unbind(0)
        return explorer_value - self.cost() > exploiter_value


class StochasticGate(Gate):
    """Samples g from a policy ``π(g | s)``, as in the paper's Table 2. :class:`SACSwitcherLoss` trains it.

    It reads only the state, so it is the fastest learned gate to collect with.

    Args:
        network: Maps ``*observations [rows, ...]`` to the logits of ``g = 0`` and ``g = 1``, ``[rows, 2]``.
        observation_keys: The network's inputs, in order.

    Examples:
        >>> from tensordict import TensorDict
        >>> gate = StochasticGate(nn.Linear(4, 2))
        >>> gate(TensorDict(observation=torch.randn(5, 4), batch_size=[5]), None).shape
        torch.Size([5, 1])
    """

    reads_proposals = False

    def __init__(self, network: nn.Module, *, observation_keys: Sequence[NestedKey] = ("observation",)) -> None:
        super().__init__()
        self.network = network
        self.observation_keys = to_key_list(observation_keys)

    def compute_logits(self, tensordict: TensorDictBase) -> Tensor:
        """Compute ``log π(g | s)`` up to a constant, ``[*batch, 2]``."""
        logits = evaluate_network(self.network, tensordict, self.observation_keys)
        return logits.float().reshape(*tensordict.batch_size, 2)

    def forward(self, tensordict: TensorDictBase, proposals: Tensor | None) -> Tensor:
        probability = self.compute_logits(tensordict).softmax(-1)[..., 1:]
        return probability > (torch.rand_like(probability) if is_exploring() else 0.5)


class RandomGate(Gate):
    """Switches at random, at a scheduled rate. With a :class:`UniformPolicy` as the Explorer it is ε-greedy.

    Args:
        schedule: One rate, or ``(frames, rate)`` points that are interpolated linearly. The gate counts the frames
            that it sees, and :meth:`ImpulseSwitchActor.set_frames` corrects the count.

    Examples:
        >>> gate = RandomGate([(0, 1.0), (1000, 0.0)])
        >>> gate.set_frames(250)
        >>> gate.rate
        0.75
    """

    reads_proposals = False
    frames: Tensor

    def __init__(self, schedule: float | Schedule) -> None:
        super().__init__()
        self.schedule = [(0, schedule)] if isinstance(schedule, int | float) else schedule
        if not is_valid_schedule(self.schedule):
            raise SetupError(
                f"schedule must be (frames, rate) points with increasing frames and rates from 0 to 1, not {schedule}."
            )
        self.register_buffer("frames", torch.zeros((), dtype=torch.int64))

    @property
    def rate(self) -> float:
        """The current probability of switching."""
        return interpolate_schedule(self.schedule, int(self.frames))

    def set_frames(self, frames: int) -> None:
        self.frames.fill_(frames)

    def forward(self, tensordict: TensorDictBase, proposals: Tensor | None) -> Tensor:
        rate, shape, device = self.rate, (*tensordict.batch_size, 1), self.frames.device
        self.frames.add_(tensordict.batch_size.numel())
        if rate in (0, 1):  # Consumes no random numbers, so the policies sample as they would without a gate.
            return torch.full(shape, bool(rate), device=device)
        return torch.rand(shape, device=device) < rate
