"""The returns, video and maps that ``seren eval`` reports for a trained run."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from seren_torchrl._utils.errors import SetupError, make_unknown_name_error
from seren_torchrl._utils.seeding import RandomStream, derive_seed
from seren_torchrl.analysis.figures import render_figure
from seren_torchrl.analysis.statistics import estimate_for_report, mean
from seren_torchrl.analysis.video import MAX_VIDEO_STEPS, record_video
from seren_torchrl.analysis.visits import plot_visits, read_visits
from seren_torchrl.training import runtime, validation
from seren_torchrl.training.evaluation import MAX_EVAL_ENVS, EvaluationResult, run_evaluation
from seren_torchrl.training.loading import load_agent, load_env


def assess_run(
    run_directory: Path,
    code_options: Mapping[str, Any],
    *,
    episodes: int,
    seed: int,
    max_steps: int | None,
    video: bool,
    policy: str,
    maps: bool,
    out: str,
) -> Iterator[str]:
    """Yield one line of output per result. ``code_options`` are :func:`load_env`'s ``env`` and ``env_wrappers``."""
    if episodes < 1 or seed < 0 or (max_steps is not None and max_steps < 1):
        raise SetupError("episodes and max_steps must be at least 1, and seed at least 0.")
    if policy not in ("exploiter", "training"):
        raise make_unknown_name_error("policy", policy, ("exploiter", "training"))
    if policy == "training" and not video:
        raise SetupError("policy=training is for the video, and returns are always the Exploiter's. Add video=true.")
    make_run_env = partial(load_env, run_directory, code_options.get("env"), code_options.get("env_wrappers"))
    output_directory = Path(out).expanduser() if out else run_directory / "eval"
    with (
        runtime.use_threads(1),
        runtime.suppress_logs("torchrl"),
        runtime.isolate_global_generators(derive_seed(seed, "assessment")),
        RandomStream(seed, "assessment"),
    ):
        agent = load_agent(run_directory, **code_options, replay=maps)
        visits = read_visits(agent, make_run_env(num_envs=agent.config.num_envs)) if maps else None
        try:
            video_env = make_run_env(seed=derive_seed(seed, "video"), render_mode="rgb_array") if video else None
        except SetupError as error:
            raise SetupError(f"{error}. For a video, it must take render_mode='rgb_array'.") from error
        try:
            if video or maps:
                output_directory.mkdir(parents=True, exist_ok=True)
            for extension, content in render_figure(partial(plot_visits, visits)).items() if visits else ():
                (output_directory / f"maps.{extension}").write_bytes(content)
        except OSError as error:
            raise SetupError(
                f"Cannot write to {output_directory}: {error.strerror}. Set out to another directory."
            ) from error
        if maps:
            yield f"maps saved in {output_directory / 'maps.png'}"

        with validation.wrap_exceptions("evaluating", agent.frames):
            result = run_evaluation(
                agent.actor,
                make_run_env(num_envs=min(episodes, MAX_EVAL_ENVS)),
                max_steps=max_steps or agent.config.eval.max_steps,
                epsilon=agent.config.eval.epsilon,
                episodes=episodes,
                get_seed=lambda first_episode: derive_seed(seed, f"assessment {first_episode}"),
            )
        yield _format_result(result, agent.frames)

        if video_env is not None:
            path, video_steps = output_directory / f"{policy}.mp4", min(result.max_steps, MAX_VIDEO_STEPS)
            with validation.wrap_exceptions("recording the video", agent.frames):
                step_count = record_video(agent, video_env, path, training=policy == "training", max_steps=video_steps)
            video_env.close()
            yield f"video of {step_count} steps saved in {path}"


def _format_result(result: EvaluationResult, frames: int) -> str:
    returns, capped_note = result.returns.numpy(), ""
    value, low, high = estimate_for_report(mean, [returns])
    interval = (
        f"range {returns.min():.5g} to {returns.max():.5g}"
        if math.isnan(low)
        else f"95% interval {low:.5g} to {high:.5g}"
    )
    if result.capped_count:
        capped_note = f"; {result.capped_count} episode(s) were truncated at max_steps={result.max_steps}"
    success_note = "" if result.success_rate is None else f"; success rate {result.success_rate:.3g}"
    return (
        f"return {value:.5g} ({interval}) over {len(returns)} episode(s), at frame {frames}{success_note}{capped_note}"
    )
