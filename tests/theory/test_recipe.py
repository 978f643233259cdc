"""The intervention map."""

import re
import runpy
import sys
from pathlib import Path

import pytest
from matplotlib.image import imread

RECIPE = str(Path(__file__).parents[2] / "recipes" / "intervention_map.py")


def run_recipe(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [RECIPE, *arguments])
    runpy.run_path(RECIPE, run_name="__main__")


def test_map_shows_fewer_interventions_as_uncertainty_decreases(tmp_path, monkeypatch, capsys):
    out = tmp_path / "pictures" / "map.png"
    run_recipe(monkeypatch, "--quick", f"--out={out}")
    counts = [int(count) for count in re.findall(r"intervenes in (\d+)", capsys.readouterr().out)]
    assert len(counts) == 4 and counts == sorted(set(counts), reverse=True)
    image = imread(out)
    height, width = image.shape[:2]
    is_explorer_color = (image[..., 0] - image[..., 2] > 0.3)[: height * 4 // 5]
    assert is_explorer_color[:, : width // 3].sum() > is_explorer_color[:, width // 3 : 2 * width // 3].sum() > 0


def test_unknown_image_format_is_rejected(tmp_path, monkeypatch, capsys):
    with pytest.raises(SystemExit):
        run_recipe(monkeypatch, f"--out={tmp_path / 'map.txt'}")
    assert "--out must end in" in capsys.readouterr().err
