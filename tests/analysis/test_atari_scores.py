import pytest

from seren_torchrl import SetupError
from seren_torchrl.analysis.atari import GAMES, PUBLISHED, aggregate_scores, get_game_name, normalize_score


@pytest.mark.parametrize(("column", "mean", "median"), [("seren", 0.394, 0.194), ("drq", 0.375, 0.204)])
def test_aggregate_scores_of_published_columns(column, mean, median):
    scores = aggregate_scores(PUBLISHED[column])
    assert (len(GAMES), round(scores["mean"], 3), round(scores["median"], 3)) == (26, mean, median)


def test_iqm_pools_seeds_of_all_games():
    # Normalized: 0, 0.5 and 1, 10.
    scores = aggregate_scores({"Boxing": [0.1, 6.1], "Freeway": [29.6, 296.0]})
    assert scores == pytest.approx({"mean": 2.875, "median": 2.875, "iqm": 0.75})


def test_game_name_is_extracted_from_env_id():
    assert {get_game_name(name) for name in ("Pong", "ALE/Pong-v5", "PongNoFrameskip-v4", "ale_py:ALE/Pong-v5")} == {
        "Pong"
    }
    with pytest.raises(SetupError, match="Did you mean 'MsPacman'"):
        normalize_score("MsPacMan", 0)
