"""`tekit.onnx.load`, and the network that it returns."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from tqdm.auto import tqdm

from tekit import te
from tekit.errors import ArgumentError, TargetError
from tekit.ir.depth import recursive
from tekit.onnx.files import Source
from tekit.onnx.graph import Graph, Node
from tekit.onnx.importing import import_graph
from tekit.onnx.kernels import Kernel, Layer, define_layer, structure
from tekit.onnx.passes import run_passes
from tekit.onnx.passes.memory import owner, plan_memory
from tekit.onnx.showing import view
from tekit.runtime.executor import Executor, Place, Step
from tekit.runtime.function import Function
from tekit.runtime.target import Target


@recursive
def load(
    path: Source,
    shapes: Mapping[str, Sequence[int]] | None = None,
    target: Target | str = "cpu",
    winograd: bool = False,
) -> Network:
    """Compile an ONNX file, or an `onnx.ModelProto`.

        net = tekit.onnx.load("resnet18.onnx", shapes={"x": (1, 3, 224, 224)})
        (scores,) = net.run({"x": x})

    `shapes` gives the shape of each input that the file leaves open. With `winograd`, a convolution takes
    Winograd's algorithm where that is faster, which changes its rounding.
    """
    if not isinstance(shapes, Mapping | None):
        raise ArgumentError("`shapes` gives a shape for each input by name.", 'Write shapes={"x": (1, 3, 224, 224)}.')
    target = Target.of(target)
    passes = run_passes(import_graph(path, shapes or {}), winograd)
    nodes = [node for node in passes[-1][1].operations if node.body]
    layers: dict[Hashable, Layer] = {}
    kernels, functions = {}, {}
    # The largest weights go first, so that their passing copies do not come on top of all the others.
    order = sorted(enumerate(nodes), key=lambda pair: -sum(each.bytes for each in pair[1].inputs if each.read))
    for number, node in tqdm(order, "Compiling", unit="kernel", leave=False, delay=1, disable=None):
        if (key := structure(node)) not in layers:
            layers[key] = define_layer(node, target)
        kernels[node] = Kernel(number, node, layers[key], target)
        functions[node] = kernels[node].build()
    return Network(passes, [kernels[node] for node in nodes], [functions[node] for node in nodes], target)


class Network(Executor):
    """A compiled model. `run` it, or show it in a notebook.

    `passes` holds `(name, graph)` after each graph pass, `kernels` the launches in order, and `memory` the plan.
    """

    def __init__(
        self, passes: list[tuple[str, Graph]], kernels: list[Kernel], functions: list[Function], target: Target
    ) -> None:
        self.passes, self.kernels = passes, kernels
        graph = passes[-1][1]
        self.memory = plan_memory(graph)

        def place(node: Node) -> Place:
            return Place(self.memory.lives[owner(node)].block, node.shape, node.dtype)

        steps = [
            Step(function, tuple([place(node) for node in (*kernel.node.inputs, kernel.node) if not node.read]))
            for kernel, function in zip(kernels, functions, strict=True)
        ]
        inputs = {node.name: place(node) for node in graph.inputs}
        super().__init__(inputs, {name: place(node) for name, node in graph.outputs.items()}, steps, target)

    @recursive
    def with_schedule(self, kernel: Kernel, schedule: te.Schedule) -> Network:
        """Another network, in which `kernel` and those equal to it follow your schedule of `kernel.output`."""
        if not isinstance(kernel, Kernel) or all(each.output is not kernel.output for each in self.kernels):
            raise ArgumentError(f"{kernel!r:.60} is no kernel of this network.", "Take one from its `kernels`.")
        if not isinstance(schedule, te.Schedule) or kernel.output.op not in schedule.outputs:
            raise ArgumentError(
                f"that is no schedule of kernel {kernel.number}.", "Start from te.create_schedule(kernel.output)."
            )
        layer = replace(kernel.layer, schedule=schedule)
        kernels, functions = list(self.kernels), [step.function for step in self.steps]
        for old in self.kernels:
            if old.output is kernel.output:
                kernels[old.number] = replace(old, layer=layer)
                functions[old.number] = kernels[old.number].build()
        network = Network(self.passes, kernels, functions, self.target)
        network.set_inputs(self.last_inputs())
        return network

    def profile(self) -> Profile:
        """Time each kernel in its place, in runs of the whole network on its last inputs."""
        if self.target.name == "sim":
            raise TargetError("sim is simulated, so it has no speed to measure.", 'Use "cpu" or "opencl".')
        return Profile(self, dict(zip(self.kernels, self.step_seconds(), strict=True)))

    def _repr_html_(self) -> str:
        return str(view("network_html")(self))

    def __repr__(self) -> str:
        layers = len({kernel.layer for kernel in self.kernels})
        return f"{super().__repr__()[:-1]}, {layers} of them distinct>"


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """The seconds that each kernel takes. A notebook shows them as bars and on the roofline."""

    network: Network
    seconds: dict[Kernel, float]

    @property
    def total(self) -> float:
        return sum(self.seconds.values())

    @property
    def slowest(self) -> Kernel:
        return max(self.seconds, key=self.seconds.__getitem__)

    def _repr_html_(self) -> str:
        return str(view("profile_html")(self))

    def __repr__(self) -> str:
        lines = [f"{seconds * 1e3:9.3f} ms  {kernel!r}" for kernel, seconds in self.seconds.items()]
        return "\n".join([*lines, f"{self.total * 1e3:9.3f} ms  in all"])
