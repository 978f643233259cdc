"""The training loop of one run."""

import logging
import math
from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any

from torchrl.checkpoint import StopOnSignal
from torchrl.envs import EnvBase
from tqdm import tqdm

from seren_torchrl._utils.errors import Interrupted, SerenError, SetupError
from seren_torchrl._utils.seeding import RandomStream, derive_seed
from seren_torchrl.agent.agent import Agent
from seren_torchrl.config.record import FORMAT_VERSION
from seren_torchrl.envs.attributes import restore_attributes, save_attributes
from seren_torchrl.envs.layers import list_gymnasium_envs
from seren_torchrl.envs.normalizers import EnvNormalizers
from seren_torchrl.training import runtime, validation
from seren_torchrl.training.collectors import TransitionCollector
from seren_torchrl.training.episode_statistics import EpisodeStatistics
from seren_torchrl.training.evaluation import run_evaluation
from seren_torchrl.training.loading import restore_agent
from seren_torchrl.training.run_directory import RunDirectory

logger = logging.getLogger(__name__)


class Trainer:
    """Collects, updates, evaluates and saves checkpoints. It resumes from the latest checkpoint, if there is one."""

    def __init__(
        self, agent: Agent, collector: TransitionCollector, eval_env: EnvBase, run_directory: RunDirectory
    ) -> None:
        self.agent, self.config, self.run_directory = agent, agent.config, run_directory
        self._collector, self._eval_env = collector, eval_env
        self._episode_statistics = EpisodeStatistics(self.config.frames, collector.num_envs, collector.raw_reward_key)
        self._metrics_rows: list[dict[str, float]] = []
        self._timings = dict.fromkeys(("seconds", "saving", "timed_seconds", "timed_frames"), 0.0)
        self._stop_signal = StopOnSignal()
        self._saved_progress: tuple[int, int] | None = None
        self._saved_generator_state: dict[str, Any] | None = None
        self._eval_env_attributes: list[Any] = []  # Saved after the last periodic evaluation.
        self._next_save_time = 0.0
        if run_directory.started:
            self._load_checkpoint()
        self._start_time = perf_counter() - self._timings["seconds"]

    def run(self, log_metrics: Callable[[Mapping[str, float]], None]) -> dict[str, Any]:
        """Train to the end of the run and return the summary. On SIGINT or SIGTERM, save and raise ``Interrupted``."""
        agent, config = self.agent, self.config
        progress_bar = tqdm(
            total=config.frames,
            initial=agent.frames,
            unit=" frames",
            disable=not config.progress,
            mininterval=0.5,
            dynamic_ncols=True,
        )
        with self._stop_signal, progress_bar, runtime.isolate_global_generators(derive_seed(config.seed, "global")):
            if self._saved_generator_state is not None:
                runtime.set_global_generator_state(self._saved_generator_state)
            try:
                self._train(progress_bar, log_metrics)
            except _StopRequested:
                self._save_checkpoint()
                message = f"Saved at frame {agent.frames}. To continue, repeat the command with out="
                raise Interrupted(f"{message}{self.run_directory.path}", str(self._stop_signal.signal_name)) from None
            return self._write_summary()

    def _train(self, progress_bar: tqdm, log_metrics: Callable[[Mapping[str, float]], None]) -> None:
        agent, config = self.agent, self.config
        # The first rounds of updates are not timed, since they include tracing, compilation or CUDA graph capture.
        untimed_rounds = 1 if config.device == "cpu" else 3
        while True:
            switch_rate = self._episode_statistics.switch_rate
            if self._is_evaluation_due():
                is_long_evaluation = agent.frames == config.frames and bool(config.eval.final_frames)
                progress_bar.set_postfix_str("evaluating", refresh=is_long_evaluation)
                with runtime.isolate_global_generators(derive_seed(config.seed, "evaluation")):
                    log_metrics(self._evaluate())
            eval_return = f"{self._metrics_rows[-1]['eval_return']:.4g}" if self._metrics_rows else "?"
            progress_bar.set_postfix_str(f"return {eval_return}, switch rate {switch_rate:.2f}", refresh=False)
            is_finished = self._is_finished()
            # An extension of the run resumes from before an incomplete last round.
            is_before_incomplete_round = config.frames - agent.frames < config.round_frames
            if is_finished or is_before_incomplete_round or perf_counter() >= self._next_save_time:
                self._save_checkpoint()
            if is_finished:
                return
            self._raise_if_stop_requested()
            progress_bar.update(self._run_round(timed=untimed_rounds <= 0))
            untimed_rounds -= agent.frames > config.warmup_frames

    def _run_round(self, timed: bool) -> int:
        """Collect and learn from one round of frames, and return their count."""
        agent, config, start_time = self.agent, self.config, perf_counter()
        frame_count = min(config.round_frames - agent.frames % config.round_frames, config.frames - agent.frames)
        with validation.wrap_exceptions("collecting", agent.frames):
            transitions = self._collector.collect(frame_count)
        validation.check_transitions(transitions, agent)
        agent.extend(transitions)
        agent.update()
        with self._collector.sync_weights():
            validation.check_losses(agent)
        self._episode_statistics.add(transitions)
        if timed:
            self._timings["timed_frames"] += frame_count
            self._timings["timed_seconds"] += perf_counter() - start_time
        return frame_count

    def _raise_if_stop_requested(self) -> None:
        if self._stop_signal.requested:
            raise _StopRequested

    def _is_finished(self) -> bool:
        frames, rows = self.agent.frames, self._metrics_rows
        just_evaluated = bool(rows) and rows[-1]["frames"] == frames
        return frames == self.config.frames or (
            just_evaluated and self.config.eval.should_stop(rows[-1]["eval_return"])
        )

    def _is_evaluation_due(self) -> bool:
        is_final_due = self.agent.frames == self.config.frames > self._get_evaluated_frames()
        return is_final_due or self._is_periodic_evaluation_due()

    def _is_periodic_evaluation_due(self) -> bool:
        if not (interval := self.config.eval.interval):
            return False
        return self.agent.frames // interval > self._get_evaluated_frames() // interval

    def _get_evaluated_frames(self) -> float:
        return self._metrics_rows[-1]["frames"] if self._metrics_rows else 0

    def _evaluate(self) -> dict[str, float]:
        """Evaluate the Exploiter, append a row to ``metrics.csv``, and return that row."""
        agent, config, device = self.agent, self.config, self._collector.device

        def get_seed(first_episode: int) -> int:
            # Every evaluation uses the same seeds, so that two evaluations differ only by the policy.
            return derive_seed(config.seed, "evaluation episodes" + (f" {first_episode}" if first_episode else ""))

        with RandomStream(config.seed, "evaluation", device), validation.wrap_exceptions("evaluating", agent.frames):
            EnvNormalizers(self._eval_env).share_statistics(self._collector.normalizers)
            result = run_evaluation(
                self._collector.actor,
                self._eval_env,
                max_steps=config.eval.max_steps,
                frames=config.eval.final_frames if agent.frames == config.frames else 0,
                epsilon=config.eval.epsilon,
                device=device,
                episodes=config.eval.episodes,
                get_seed=get_seed,
                # An evaluation can take minutes. If it is interrupted, the resumed run repeats it.
                on_step=self._raise_if_stop_requested,
            )
        if self._is_periodic_evaluation_due():  # An extension must not see an evaluation that a longer run omits.
            self._eval_env_attributes = [save_attributes(env) for env in list_gymnasium_envs(self._eval_env)]
        if not result.returns.isfinite().all():
            raise SerenError(f"The environment returned a non-finite reward in the evaluation at frame {agent.frames}.")
        row = {
            "frames": agent.frames,
            "eval_return": result.returns.mean().item(),
            "eval_return_std": result.returns.std(correction=0).item(),
            "eval_episodes": len(result.returns),
            "eval_capped_episodes": result.capped_count,
            **({} if result.success_rate is None else {"success_rate": result.success_rate}),
            **self._episode_statistics.close_window(),
            "seconds": perf_counter() - self._start_time,
            **agent.get_diagnostics(),
        }
        self._metrics_rows.append(row)
        self._write_metrics()
        return row

    def _write_metrics(self) -> None:
        # Rows from an earlier release may lack columns. New columns go last, and missing values are left blank.
        blank_row = {column: math.nan for row in self._metrics_rows for column in row}
        self.run_directory.write_metrics([blank_row | row for row in self._metrics_rows])

    def _save_checkpoint(self) -> None:
        agent, start_time, progress = self.agent, perf_counter(), (self.agent.frames, len(self._metrics_rows))
        if progress != self._saved_progress:
            validation.check_losses(agent, include_weights=True)
            self._timings["seconds"] = start_time - self._start_time
            run_state = {
                "collection": self._collector.state_dict(),
                "normalizers": self._collector.normalizers.state_dict(),
                "generators": runtime.get_global_generator_state(),
                "eval_env": self._eval_env_attributes,
                "tally": self._episode_statistics.state_dict(),
                "rows": self._metrics_rows,
                "clock": self._timings,
            }
            parts = {"agent": agent.state_dict(), "learning": agent.learning_state_dict(), "run": run_state}
            self.run_directory.checkpoints.save(agent.frames, parts)
        self._saved_progress, duration = progress, perf_counter() - start_time
        self._timings["saving"] += duration
        interval = self.config.checkpoint_seconds
        self._next_save_time = perf_counter() + (max(30, 100 * duration) if interval is None else interval)

    def _load_checkpoint(self) -> None:
        parts, agent, collector = self._read_checkpoint(), self.agent, self._collector
        restore_agent(agent, parts, self.run_directory.path)
        logger.warning(f"Continuing {self.run_directory.path} from frame {agent.frames}.")
        run_state = parts["run"]
        collector.normalizers.load_state_dict(run_state.get("normalizers"))
        with validation.wrap_exceptions("replaying its episode", agent.frames):
            restarted = collector.load_state_dict(run_state["collection"])
            self._eval_env_attributes = run_state.get("eval_env", [])
            for env, attributes in zip(list_gymnasium_envs(self._eval_env), self._eval_env_attributes, strict=False):
                env.reset(seed=0)  # Creates the objects that are restored in place.
                restore_attributes(env, attributes)
        collector.normalizers.load_state_dict(run_state.get("normalizers"))  # The replay has updated them.
        self._episode_statistics.load_state_dict(run_state["tally"], restarted)
        self._metrics_rows, self._timings = run_state["rows"], run_state["clock"]
        self._saved_progress = agent.frames, len(self._metrics_rows)
        self._saved_generator_state = run_state.get("generators")

    def _read_checkpoint(self) -> dict[str, Any]:
        """Return the newest checkpoint whose state an uninterrupted run to ``config.frames`` also reaches."""
        path, checkpoints = self.run_directory.path, self.run_directory.checkpoints
        parts = checkpoints.load_for_resume()
        frames = parts["learning"]["written"]
        if frames > self.config.frames:
            raise SetupError(f"{path} is at frame {frames} already. Set frames={frames} or more.")
        round_start = frames - frames % self.config.round_frames
        if round_start < frames < self.config.frames:
            try:
                return checkpoints.load_for_resume(round_start)
            except SetupError:
                logger.warning(
                    f"{path} ended inside a round and has no intact checkpoint at frame {round_start}. "
                    "The extension will differ from a direct run."
                )
        return parts

    def _write_summary(self) -> dict[str, Any]:
        config, last_row = self.config, self._metrics_rows[-1]
        timed_frames, timed_seconds = self._timings["timed_frames"], self._timings["timed_seconds"]
        summary = {
            "format_version": FORMAT_VERSION,
            **{key: getattr(config, key) for key in ("env", "method", "recipe", "seed")},
            "frames": self.agent.frames,
            "updates": self.agent.learners["exploiter"].updates,
            "eval_return": last_row["eval_return"],
            "eval_capped_episodes": last_row.get("eval_capped_episodes"),
            **({"success_rate": last_row["success_rate"]} if "success_rate" in last_row else {}),
            "switch_rate": self._episode_statistics.get_final_switch_rate(self.agent.frames),
            "frames_per_second": timed_frames / timed_seconds if timed_frames else None,
            "seconds": perf_counter() - self._start_time,
            "seconds_saving": self._timings["saving"],
            **runtime.describe_runtime(config.device),
        }
        self._write_metrics()
        self.run_directory.write_summary(summary)
        return summary


class _StopRequested(BaseException):
    """Unwinds the training loop from a point at which the run can be saved."""
