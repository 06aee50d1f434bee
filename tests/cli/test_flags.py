import subprocess
import sys

import pytest

from bt_jax.cli import COMMANDS
from bt_jax.cli.flags import parse_overrides
from bt_jax.config import load_settings
from bt_jax.errors import UserError
from tests.helpers import script


def settings(*arguments, config="ds3"):
    return load_settings(config, parse_overrides(list(arguments)))


def test_overrides_as_people_type_them():
    found = settings(
        "--config.members=vgg16,ResNet18",
        "--config.head.units=(64, 32)",
        "--config.train.weight_decay",
        "1",
        "--config.data.skip_unreadable",
        "--config.split.test_fold=2",
    )
    assert (found.members, found.head.units) == (("vgg16", "ResNet18"), (64, 32))
    assert (found.train.weight_decay, found.data.skip_unreadable, found.split.test_fold) == (
        1,
        True,
        "2",
    )
    assert settings(config="configs/ds3.py:paper,quick") == settings(config="ds3:quick,paper")


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("--config.train.epoch=3", "Did you mean train.epochs"),
        ("--config.train.epochs=0.5", "whole number"),
        ("--config.train.learning_rate=nan", "at least 0"),
        ("--config.data.crop=haed", "Did you mean head"),
        ("--config.split.test_fraction=20", "under 1"),
        ("--workdri=x", "not an option"),
    ],
)
def test_wrong_settings_name_the_cause(argument, cause):
    with pytest.raises(UserError, match=cause):
        settings(argument)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--config=ds3:quik"], "Did you mean quick"),
        (["--config=configs/ds4.py"], "There is no config"),
        (["--config=ds3", "--config.data.path=nowhere"], "no folder, archive or table at nowhere"),
    ],
)
def test_errors_are_one_message(tmp_path, arguments, cause):
    result = script("train", *arguments, cwd=tmp_path)
    assert result.returncode == 1 and cause in result.stderr and "Traceback" not in result.stderr
    assert not result.stdout and not list(tmp_path.iterdir())


def test_a_full_config_on_a_cpu_first_says_how_long_it_takes(phantoms, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    flags = f"--config.data.path={phantoms}", "--config.members=resnet152.no_such_tag"
    first_line = script("train", "--config=ds3", *flags, cwd=tmp_path).stderr.splitlines()[0]
    assert "takes roughly" in first_line and ":quick" in first_line


def test_help_and_configs_do_not_import_jax():
    program = f"""
import importlib, sys
from bt_jax.config import load_settings
for name in {list(COMMANDS)}:
    importlib.import_module("bt_jax.cli." + name)
load_settings("ds3", {{}})
sys.exit("jax" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
