"""What can be shown about the GPU path without a GPU."""

import dataclasses
import subprocess
import sys

import mujoco_warp as mjw
import pytest
import torch
import warp as wp
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import twinstep
from foreign import needs_cxx
from helpers import ROOT, TASKS, Slider, roll_out
from twinstep import Env, TwinstepError
from twinstep.learn.algorithms import ALGORITHMS
from twinstep.learn.collector import Collector
from twinstep.run.planning import plan_run
from twinstep.run.resources import world_memory
from twinstep.sim import Scene, agreement
from twinstep.sim.warp import WarpSimulator

META = torch.device("meta")
aten = torch.ops.aten


class WouldStallError(Exception):
    pass


class NoHostReads(TorchFunctionMode):
    """These leave torch without passing through the dispatcher."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if getattr(function, "__name__", "") in (
            "numpy",
            "tolist",
            "cpu",
            "__array__",
            "tensor",
            "as_tensor",
        ):
            raise WouldStallError(f"{function.__name__} moves data between host and device")
        return function(*args, **(kwargs or {}))


class NoWaiting(TorchDispatchMode):
    """Refuses reads, shapes that depend on data, and any tensor that is not on `device`."""

    def __init__(self, device):
        super().__init__()
        self.device, self.operations = device, 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.operations += 1
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if function.overloadpacket in (aten.index, aten.index_put, aten.index_put_):
            if any(index is not None and index.dtype == torch.bool for index in args[1]):
                raise WouldStallError("indexing by a mask has a shape that depends on data")
        elif {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(function.tags):
            raise WouldStallError(f"{function} depends on data")
        if any(tensor.device != self.device and tensor.dim() for tensor in tensors):
            raise WouldStallError(f"{function} mixes devices")
        return function(*args, **(kwargs or {}))


def watched(work, device):
    with NoHostReads(), NoWaiting(device) as mode:
        work()
    return mode.operations


@pytest.fixture
def second_device(monkeypatch):
    """Lets the meta device stand in for CUDA: it has shapes and no data, so any read fails."""
    generator = torch.Generator
    monkeypatch.setattr("twinstep.randomness._generator", lambda device: generator())
    library = torch.library.Library("aten", "IMPL")
    library.impl("_fused_adamw_.tensor_lr", lambda *args, **kwargs: None, "Meta")  # it works in place
    yield META
    library._destroy()


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x.sum().item(),
        lambda x: bool(x.any()),
        lambda x: x.tolist(),
        lambda x: x.nonzero(),
        lambda x: x[x > 0],
        lambda x: x + torch.tensor([1.0, 2.0, 3.0], device=x.device),
        lambda x: x + torch.ones(3),
        lambda x: x.copy_(torch.ones(3)),
    ],
)
def test_the_watch_catches_each_kind_of_mistake(mistake):
    with pytest.raises(WouldStallError):
        watched(lambda: mistake(torch.ones(3, device=META)), META)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (not name.startswith("g1") or "rough" in name))
        for name in TASKS
    ],
)
def test_a_warp_step_never_waits_for_the_host(name, monkeypatch):
    env = Env(dataclasses.replace(twinstep.load_task(name), episode_seconds=0.06), 2, sim="warp")
    roll_out(env, 1)
    for function in ("array.numpy", "synchronize", "synchronize_device", "synchronize_stream", "launch"):
        monkeypatch.setattr(f"warp.{function}", lambda *args, **kwargs: pytest.fail("outside the graph"))
    action = torch.zeros(2, env.spaces.action_size)
    counts = [watched(lambda: env.step(action), env.device) for _ in range(4)]
    assert len(set(counts)) == 1, "steps with and without resets must run the same operations"


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name.startswith("t1") or "rough" in name))
        for name in TASKS
    ],
)
def test_a_warp_step_keeps_every_tensor_on_its_device(name, second_device, monkeypatch):
    def moved(scene, num_envs, backend, threads, device, params):
        sim = WarpSimulator(scene.model, num_envs, params, torch.device("cpu"))
        sim.data = dict(sim.data)
        vars(sim).update(
            tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), vars(sim)), device=device
        )
        return sim

    monkeypatch.setattr("twinstep.env.environment.make_simulator", moved)
    env = Env(twinstep.load_task(name), 2, sim="warp", device=second_device)
    action = torch.zeros(2, env.spaces.action_size, device=second_device)
    assert env.step(action).observation.device == second_device
    assert watched(lambda: env.step(action), second_device)


@pytest.mark.parametrize("algo", ["fastsac", "fasttd3", "flashsac", "ppo", "appo"])
def test_a_full_size_update_never_waits_and_stays_on_its_device(algo, second_device):
    algorithm, env = ALGORITHMS[algo], Slider(64, second_device)
    short = {"horizon": 2, "epochs": 1} if "ppo" in algo else {"warm_up": 1, "updates": 1, "actor_every": 1}
    settings = dataclasses.replace(algorithm.sizes["full"][1], **short)
    learner = algorithm.make(settings, env.spaces, env.num_envs, second_device, 0)
    collector = Collector(lambda: env)
    for _ in range(2):
        learner.iterate(collector)
    assert watched(lambda: learner.iterate(collector), second_device) > 300


@needs_cxx
@pytest.mark.parametrize(
    "case",
    [
        "examples/cartpole/cartpole.py kernel fastsac",
        *(
            pytest.param(case, marks=pytest.mark.slow)
            for case in (
                "g1-walk kernel fastsac",
                "g1-walk warp fastsac fasttd3 flashsac ppo appo",
                "g1-walk-rough kernel ppo",
                "g1-track kernel flashsac",
            )
        ),
    ],
)
def test_a_run_trains_and_resumes_on_a_second_device(case, tmp_path):
    pytest.importorskip("cuda.bindings.driver")
    command = [sys.executable, ROOT / "tests" / "second_device_runs.py", tmp_path, *case.split()]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert not done.returncode, done.stderr[-4000:]


def test_the_guess_at_warps_memory_counts_its_scratch_for_terrain():
    task = twinstep.load_task("g1-walk-rough")
    measured = (521 + 1612) * 2**20 / 4096
    assert measured <= world_memory(Scene(task.robot, task.physics), "warp") <= 1.5 * measured


def test_warp_tensors_share_memory_with_the_simulator(g1_walk):
    sim = Env(g1_walk, 2, sim="warp").sim
    assert (sim.qpos.data_ptr(), sim.body_pos.data_ptr()) == (sim._data.qpos.ptr, sim._data.xpos.ptr)


def test_with_cuda_the_default_is_warp_at_full_size(g1_walk, monkeypatch):
    small = plan_run("g1-walk", g1_walk, algo="fastsac", device="cpu")
    for function, answer in {"is_available": True, "device_count": 1, "is_bf16_supported": True}.items():
        monkeypatch.setattr(torch.cuda, function, lambda answer=answer, **kwargs: answer)
    full = plan_run("g1-walk", g1_walk, algo="fastsac")
    assert (small.sim, small.size) == ("kernel", "small")
    assert (full.sim, full.size, full.device, full.num_envs) == ("warp", "full", "cuda:0", 4096)
    assert full.settings["learner.precision"] == "bfloat16"


@pytest.mark.parametrize(
    "name", ["g1-walk", "g1-walk-rough", pytest.param("so101-lift", marks=pytest.mark.slow)]
)
def test_the_start_up_comparison_passes_and_names_the_way_out_when_it_fails(name, monkeypatch):
    env, cpu = Env(twinstep.load_task(name), 4), torch.device("cpu")
    start = env.scene, env.variation.model_fields(env.scene), env.sim.qpos
    agreement.require_agreement("warp", *start, cpu)
    if not torch.cuda.is_available():
        with pytest.raises(TwinstepError, match=r"does not start .* --sim cpu --device cuda"):
            agreement.require_agreement("warp", *start, torch.device("cuda"))
    step = WarpSimulator.step
    monkeypatch.setattr(WarpSimulator, "step", lambda sim, targets: step(sim, targets * 2))
    with pytest.raises(TwinstepError, match=r"away from MuJoCo.*--sim cpu"):
        agreement.require_agreement("warp", *start, cpu)


@pytest.mark.slow
def test_the_kernels_of_a_step_compile_for_cuda(g1_walk, monkeypatch, tmp_path):
    """MuJoCo Warp chooses other kernels for a GPU than for the CPU, so it is told that it has one."""
    sim = Env(g1_walk, 2, sim="warp").sim

    def launched():
        modules = set()
        for name in ("launch", "launch_tiled"):
            monkeypatch.setattr(wp, name, lambda kernel, *args, **kwargs: modules.add(kernel.module))
        mjw.step(sim._model, sim._data)
        return modules

    usual = launched()
    with monkeypatch.context() as patch:
        asks = property(lambda device: sys._getframe(1).f_globals["__name__"].startswith("mujoco_warp"))
        patch.setattr(wp.Device, "is_cuda", asks)
        for name, value in {"sm_count": 1, "arch": 90, "max_shared_memory_per_block": 227 * 1024}.items():
            patch.setattr(wp.get_device("cpu"), name, value)
        modules = launched()
    assert len(modules) > 10
    assert modules - usual
    for index, module in enumerate(modules):
        wp.compile_aot_module(module, arch=90, module_dir=tmp_path / str(index), use_ptx=True)
        assert ".entry" in next((tmp_path / str(index)).glob("*.ptx")).read_text(), module.name
