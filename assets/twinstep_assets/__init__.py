"""Data that ships with twinstep: robot descriptions, motion clips and small trained policies."""

from pathlib import Path

ROBOTS = Path(__file__).parent / "robots"
POLICIES = Path(__file__).parent / "policies"
FAIVE = ROBOTS / "faive.toml"
G1 = ROBOTS / "g1.toml"
G1_23DOF = ROBOTS / "g1_23dof.toml"
GO2 = ROBOTS / "go2.toml"
PANDA = ROBOTS / "panda.toml"
SO101 = ROBOTS / "so101.toml"
T1 = ROBOTS / "t1.toml"
G1_ROUTINE = Path(__file__).parent / "motions" / "g1-routine.npz"
G1_RISES = Path(__file__).parent / "motions" / "g1-rises"


def shipped_policies() -> dict[str, Path]:
    """Policy files by the name of their task."""
    return {path.stem: path for path in sorted(POLICIES.glob("*.onnx"))}
