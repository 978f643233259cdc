"""Maps of state visits and switch rates during training."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter
from torchrl.envs import EnvBase

from seren_torchrl._utils.errors import SetupError
from seren_torchrl._utils.seeding import derive_seed
from seren_torchrl.agent.agent import Agent
from seren_torchrl.envs.gymnasium import GymnasiumEnv
from seren_torchrl.envs.layers import unwrap_env
from seren_torchrl.envs.suites import get_env_suite

_BIN_COUNT = 32


@dataclass(frozen=True)
class Visits:
    """The stored transitions after the warm-up, oldest first, from frame ``start``.

    Attributes:
        positions: x and y, ``[steps, 2]``. On a grid they are the column and the row.
        switches: Whether the Explorer acted, ``[steps]``.
        grid: The numbers of columns and rows, or None for continuous positions.
    """

    positions: np.ndarray
    switches: np.ndarray
    start: int
    grid: tuple[int, int] | None

    def compute_histograms(self, steps: slice = slice(None)) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """Return the visit counts and switch counts of ``steps`` per cell, ``[x, y]``, and the bin edges."""
        edges = [np.histogram_bin_edges(x, _BIN_COUNT) for x in self.positions.T]
        edges = edges if self.grid is None else [np.arange(size + 1) - 0.5 for size in self.grid]
        visits, switches = (
            np.histogramdd(self.positions[steps], edges, weights=weights)[0] for weights in (None, self.switches[steps])
        )
        return visits, switches, edges


def read_visits(agent: Agent, env: EnvBase) -> Visits:
    """Read the visits from ``agent``'s replay buffer. ``env`` is the run's environment, with the run's ``num_envs``."""
    stored_count, simulator = len(agent.buffer), unwrap_env(env)
    first_frame, start = agent.frames - stored_count, max(agent.frames - stored_count, agent.config.warmup_frames)
    if start >= agent.frames:
        raise SetupError("There is nothing to map: the run has not passed its warm-up.")
    keys = agent.env_spec.observation_keys
    size = sum(spec.shape.numel() for spec in agent.env_spec.observation_specs.values())
    shape = getattr(getattr(simulator, "desc", None), "shape", getattr(simulator, "shape", None))  # Rows and columns.
    is_one_hot = isinstance(shape, tuple) and len(shape) == 2 and shape[0] * shape[1] == size
    if not (is_one_hot or size == 2 or (get_env_suite(env) == "minigrid" and isinstance(env, GymnasiumEnv))):
        raise SetupError("Maps need Deep Sea, MiniGrid, FrozenLake, CliffWalking, or an observation of two numbers.")
    transitions = agent.buffer[torch.arange(first_frame, agent.frames) % agent.config.buffer_size]
    observations = torch.cat([transitions[key].reshape(stored_count, -1) for key in keys], 1).numpy()
    if is_one_hot:
        positions, grid = np.stack(np.unravel_index(observations.argmax(1), shape)[::-1], 1), shape[::-1]  # type: ignore
    elif size == 2:
        positions, grid = observations, None
    else:
        positions, grid = (
            _replay_positions(agent, env, transitions["action"], transitions[keys[0]]),
            (simulator.width, simulator.height),
        )
    return Visits(
        positions[start - first_frame :], transitions["switch"].flatten().numpy()[start - first_frame :], start, grid
    )


def _replay_positions(agent: Agent, env: GymnasiumEnv, actions: torch.Tensor, observations: torch.Tensor) -> np.ndarray:
    """Return the agent's positions by replaying the run's episodes: MiniGrid's observation omits them."""
    env.set_seed(derive_seed(agent.config.seed, "episodes"))
    state, env_count, positions = env.reset(), len(env.envs), []
    for action, observation in zip(actions.split(env_count), observations.split(env_count), strict=True):
        if not torch.equal(state["observation"][: len(action)], observation):
            raise SetupError("A map of MiniGrid needs the whole run in the replay buffer, collected in one process.")
        positions += [unwrap_env(simulator).agent_pos for simulator in env.envs[: len(action)]]
        if len(action) == env_count:
            _, state = env.step_and_maybe_reset(state.set("action", action))
    return np.array(positions)


def plot_visits(visits: Visits, phases: int = 4) -> Figure:
    """Plot visit counts (top row) and switch rates (bottom row) for ``phases`` equal parts of the run."""
    phase_edges = np.linspace(0, visits.start + len(visits.switches), phases + 1).round().astype(int) - visits.start
    # Divide the whole run, unless the stored steps start so late that a phase would be empty.
    bounds = np.unique(
        phase_edges.clip(0) if phase_edges[1] > 0 else np.linspace(0, phase_edges[-1], phases + 1).astype(int)
    )
    counts = [visits.compute_histograms(slice(*ends)) for ends in pairwise(bounds)]
    figure = Figure((7, 3.5), layout="constrained")
    axes = figure.subplots(2, len(counts), sharex=True, sharey=True, squeeze=False)
    norm = LogNorm(1, max(10, *(visit_counts.max() for visit_counts, _, _ in counts)))
    for column, (visit_counts, switch_counts, edges), low, high in zip(
        axes.T, counts, bounds, bounds[1:], strict=False
    ):
        visit_counts = np.ma.masked_equal(visit_counts, 0)
        meshes = (
            column[0].pcolormesh(*edges, visit_counts.T, cmap="viridis", norm=norm),
            column[1].pcolormesh(*edges, (switch_counts / visit_counts).T, cmap="YlOrRd", vmin=0, vmax=1),
        )
        column[0].set_title(f"Frames\n{visits.start + low:,} to {visits.start + high:,}")
        column[1].set_title(f"Explorer: {visits.switches[low:high].mean():.1%}")
    for subplot in axes.flat:
        subplot.set(facecolor="0.9", box_aspect=1 if visits.grid is None else visits.grid[1] / visits.grid[0])
        for axis in (subplot.xaxis, subplot.yaxis):
            axis.set_major_locator(MaxNLocator(4, integer=visits.grid is not None))
    if visits.grid is not None:
        axes[0, 0].invert_yaxis()
    figure.colorbar(meshes[0], ax=axes[0], label="Visits", pad=0.02, format=StrMethodFormatter("{x:,.0f}"))
    figure.colorbar(meshes[1], ax=axes[1], label="Switcher intervened", pad=0.02, format=PercentFormatter(1))
    axis_labels = ("Observation 0", "Observation 1") if visits.grid is None else ("Column", "Row")
    figure.supxlabel(axis_labels[0])
    figure.supylabel(axis_labels[1])
    return figure
