"""Export of the Exploiter as a ``torch.export`` program."""

import json
from copy import deepcopy
from pathlib import Path

import torch
from tensordict import NestedKey
from torch import Tensor, nn
from torchrl.envs import EnvBase, ExplorationType, set_exploration_type

from seren_torchrl.agent.agent import Agent
from seren_torchrl.envs.inference import PolicyAdapter
from seren_torchrl.modules.policies import propose_action


def export_policy(agent: Agent, env: EnvBase, path: str | Path) -> dict[str, Tensor]:
    """Save the deterministic Exploiter as a ``.pt2`` file that needs only PyTorch and runs on the CPU.

    The program maps a batch of the environment's raw observations, one tensor per entry, to a batch of its actions.
    An action mask that is not part of the observation is the last input. A MiniGrid mission is an input of token
    indices, whose words are listed in the extra file ``vocabulary.json``. The program includes the preprocessing of
    ``make_env``, except for Atari's frames, which depend on earlier steps, and a running normalizer's
    statistics. It does not include your other wrappers and transforms.

    Args:
        agent: An agent that was trained on ``env``.
        env: An environment from :func:`make_env`.
        path: The file to write.

    Returns:
        An example of each input, by name and in order, without the batch dimension.

    Examples:
        >>> from tempfile import TemporaryDirectory
        >>> from seren_torchrl import make_agent, make_env
        >>> env = make_env("FrozenLake-v1")
        >>> with TemporaryDirectory() as directory:
        ...     export_policy(make_agent(env), env, f"{directory}/policy.pt2")
        {'observation': tensor(0)}
    """
    adapter = PolicyAdapter(env, agent.env_spec)
    exploiter = deepcopy(agent.actor).cpu().requires_grad_(False).exploiter
    module = _ExportedPolicy(exploiter, adapter, agent.env_spec.action_key)
    examples = adapter.make_example_inputs()
    with torch.no_grad(), set_exploration_type(ExplorationType.DETERMINISTIC):
        batch = tuple(torch.stack([example] * 2) for example in examples.values())
        dynamic_shapes = (tuple({0: torch.export.Dim.DYNAMIC} for _ in batch),)
        program = torch.export.export(module, batch, dynamic_shapes=dynamic_shapes)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # Stack traces contain the paths of this installation.
    program.example_inputs = None  # They would be pickled.
    vocabularies = adapter.get_vocabularies()
    torch.export.save(
        program, path, extra_files={"vocabulary.json": json.dumps(vocabularies)} if vocabularies else None
    )
    return examples


class _ExportedPolicy(nn.Module):
    def __init__(self, policy: nn.Module, adapter: PolicyAdapter, action_key: NestedKey) -> None:
        super().__init__()
        self.policy, self.adapter, self.action_key = policy, adapter, action_key

    def forward(self, *raw_inputs: Tensor) -> Tensor:
        tensordict = self.adapter.encode_inputs(raw_inputs)
        return self.adapter.decode_action(propose_action(self.policy, tensordict, self.action_key))
