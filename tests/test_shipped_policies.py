import pytest

import twinstep
import twinstep_assets
from helpers import needs_shared, walk_trial

SHIPPED = twinstep_assets.shipped_policies()


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_policy_is_small_and_says_how_it_was_made(name):
    most, command = (10_000_000, "vla demos") if "so101" in name else (1_000_000, "train")
    assert SHIPPED[name].stat().st_size < most
    assert f"twinstep {command} {name} " in (twinstep_assets.POLICIES / "README.md").read_text()


@needs_shared
@pytest.mark.parametrize("name", [name for name in SHIPPED if "walk" in name])
def test_a_shipped_walking_policy_passes_the_trial(name):
    result = walk_trial(SHIPPED[name])
    assert result["passed"], result


def test_export_copies_a_shipped_policy(tmp_path):
    assert (
        twinstep.export_policy("g1-walk", tmp_path / "g1.onnx").read_bytes()
        == SHIPPED["g1-walk"].read_bytes()
    )
