"""Traces a task's controller and a trained actor into one ONNX graph."""

import contextlib
import gc
import io
import logging
import warnings
from collections.abc import Iterator
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from twinstep.env.controller import Controller
from twinstep.env.task import Sensors
from twinstep.errors import TwinstepError
from twinstep.learn.memory import memory_size
from twinstep_deploy.policy import OUTPUTS

# Fixed, so that a file from any later torch loads in ONNX Runtime 1.17 on Python 3.10.
OPSET = 18
IR_VERSION = 9


class _Tick(nn.Module):
    def __init__(self, controller: Controller, actor: nn.Module) -> None:
        super().__init__()
        self.controller = controller
        self.actor = actor

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        sensors = dict(zip(self.controller.inputs, inputs, strict=False))
        if not memory_size(self.actor):
            observation, state = self.controller.observe(sensors, inputs[-1])
            return self.controller.act(sensors, state, self.actor(observation))
        # The actor's memory comes last, so that the controller's columns are where they are without it.
        state, memory = inputs[-1].split([self.controller.state_size, memory_size(self.actor)], 1)
        observation, state = self.controller.observe(sensors, state)
        action, memory = self.actor(observation, memory)
        target, state = self.controller.act(sensors, state, action)
        return target, torch.cat([state, memory], 1)


def trace(controller: Controller, actor: nn.Module, sensors: Sensors, state: Tensor) -> onnx.ModelProto:
    """`sensors` and `state` are examples, with at least two rows."""
    examples = (*(sensors[name] for name in controller.inputs), state)
    return to_onnx(_Tick(controller, actor), examples, [*controller.inputs, "state"], OUTPUTS)


def traces(
    controller: Controller, actor: nn.Module, sensors: Sensors, state: Tensor
) -> Iterator[onnx.ModelProto]:
    """As `trace`, after a try with torch's older tracer, which takes 0.3 s in place of 8. Check what it gives."""
    inputs = [*controller.inputs, "state"]
    file: Any = io.BytesIO()
    # It warns of whatever it may have frozen, and a later torch may not have it.
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        warnings.simplefilter("error", torch.jit.TracerWarning)  # type: ignore[attr-defined]
        torch.onnx.export(
            _Tick(controller, actor).eval(),
            (*(sensors[name] for name in controller.inputs), state),
            file,
            input_names=inputs,
            output_names=OUTPUTS,
            dynamic_axes={name: {0: "N"} for name in [*inputs, *OUTPUTS]},
            opset_version=OPSET,
            dynamo=False,
        )
    model = onnx.load_from_string(file.getvalue())
    if [each.name for each in model.graph.input] == inputs:
        widths = (len(controller.task.robot.actuators), state.shape[1])
        for output, width in zip(model.graph.output, widths, strict=True):
            output.type.tensor_type.shape.dim[-1].dim_value = width  # the tracer cannot always infer it
        yield _tidied(model)
    yield trace(controller, actor, sensors, state)


@contextlib.contextmanager
def _explaining_failure() -> Iterator[None]:
    """The exporter prints its half-made graph, and raises with pages of advice."""
    logging.disable(logging.CRITICAL)
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            yield
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        raise TwinstepError(f"The policy cannot be traced into ONNX ({cause}).") from error
    finally:
        logging.disable(logging.NOTSET)


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """The exporter makes millions of objects that last, and Python would go through them again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def to_onnx(
    module: nn.Module, examples: tuple[Tensor, ...], inputs: list[str], outputs: list[str]
) -> onnx.ModelProto:
    """The module takes `*inputs`, each with a free batch dimension."""
    batch = torch.export.Dim("N")
    with warnings.catch_warnings(action="ignore"), _explaining_failure(), _without_collection():
        program = torch.onnx.export(
            module.eval(),
            examples,
            input_names=inputs,
            output_names=outputs,
            dynamic_shapes=(tuple({0: batch} for _ in examples),),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    return _tidied(program.model_proto)


def _tidied(model: onnx.ModelProto) -> onnx.ModelProto:
    model.ir_version = IR_VERSION
    # The exporter's notes hold stack traces, with paths of the computer that trained.
    graph = model.graph
    del graph.value_info[:]
    elements: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for element in elements:
        del element.metadata_props[:]
    return model
