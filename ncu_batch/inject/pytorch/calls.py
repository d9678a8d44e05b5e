"""The calls into torch that mean something to labels and steps."""

import sys
import threading
import weakref
from typing import Any, Callable, Optional

from .. import hooks
from .labels import Labels
from .steps import Steps
from .wrapping import Leave, after_fork, around, aside, note, wrapped


def watch(torch: Any, steps: Steps, labels: Optional[Labels]) -> None:
    calls = _Calls(torch, steps, labels)
    after_fork(calls.reset)
    # Dynamo is imported later, takes this for torch's own, and so still traces straight into `forward`.
    module = torch.nn.Module
    name = "_call_impl" if hasattr(module, "_wrapped_call_impl") else "__call__"
    around(module, name, calls.module, skip=calls.ignores_modules)
    for name in ("_make_grads", "_engine_run_backward"):
        around(torch.autograd, name, calls.backward)

    optimizer = torch.optim.Optimizer
    around(optimizer, "__init__", calls.new_optimizer)
    # Every optimizer class passes its `step` through this when it is first used.
    hook_step = optimizer.profile_hook_step
    optimizer.profile_hook_step = staticmethod(lambda step: wrapped(hook_step(step), calls.optimizer))

    around(torch.cuda.CUDAGraph, "capture_end", calls.captured)
    around(torch.cuda.CUDAGraph, "replay", calls.replay)

    def watch_compiled_calls(eval_frame: Any) -> None:
        around(eval_frame.OptimizeContext, "__init__", calls.new_compiled)

    def watch_generate(generation: Any) -> None:
        around(generation.GenerationMixin, "generate", calls.generate)

    hooks.when_imported("torch._dynamo.eval_frame", watch_compiled_calls)
    hooks.when_imported("transformers.generation.utils", watch_generate)


class _Calls:
    def __init__(self, torch: Any, steps: Steps, labels: Optional[Labels]) -> None:
        self._torch, self._steps, self._labels = torch, steps, labels
        self._training_graphs: "weakref.WeakSet[Any]" = weakref.WeakSet()
        self._captured_optimizer = False
        self.reset()

    def reset(self) -> None:
        # Counted over all threads, since autograd's and DataParallel's call modules on another's behalf.
        self._open = 0
        self._lock = threading.RLock()
        self._optimizing = False

    def ignores_modules(self) -> bool:
        """Without labels, only top-level calls matter."""
        return self._open > 0 and not (self._labels and self._labels.on)

    def module(self, args: Any, kwargs: Any) -> Leave:
        # Losses and data transforms are modules too, but a call of one is no step.
        return self._forward("module", args, kwargs, not self._open and _has_weights(args[0]))

    def generate(self, args: Any, kwargs: Any) -> Leave:
        return self._forward("generate", args, kwargs, True)

    def new_compiled(self, args: Any, kwargs: Any) -> Leave:
        def enter() -> Any:
            leave = aside(self._forward, "compiled", (), {}, True)
            return lambda: leave and aside(leave, None)

        def add_hook(result: Any) -> None:
            if hasattr(args[0], "enter_exit_hooks"):
                args[0].enter_exit_hooks.append(enter)
            else:
                note(
                    "With this old PyTorch, a call of a compiled function counts as a step only if it is a module. Update to 2.3 or later."
                )

        return add_hook

    def captured(self, args: Any, kwargs: Any) -> None:
        if self._captured_optimizer:
            self._training_graphs.add(args[0])
        self._captured_optimizer = False

    def replay(self, args: Any, kwargs: Any) -> Leave:
        if args[0] in self._training_graphs:
            return self._update("graph", None)
        return self._forward("graph", args, kwargs, True)

    def backward(self, args: Any, kwargs: Any) -> Leave:
        return self._enter("backward", args, kwargs)

    def new_optimizer(self, args: Any, kwargs: Any) -> Leave:
        return lambda _: self._steps.optimizer_made(args[0])

    def optimizer(self, args: Any, kwargs: Any) -> Leave:
        if self._capturing():
            self._captured_optimizer = True
        elif not self._optimizing:
            return self._update("optimizer", args[0])
        return self._enter("optimizer", args, kwargs)

    def _update(self, kind: str, optimizer: Any) -> Leave:
        self._steps.update_begins(optimizer)
        self._optimizing = True
        inner = self._enter(kind, (), {})

        def leave(result: Any) -> None:
            self._optimizing = False
            inner(result)
            self._steps.update_ends(optimizer)

        return leave

    def _forward(self, kind: str, args: Any, kwargs: Any, counts: bool) -> Leave:
        with self._lock:
            if not counts or self._open or self._capturing() or _in_data_worker():
                return (self._label if kind == "module" else self._enter)(kind, args, kwargs)
            self._steps.forward_begins()
            inner = self._enter(kind, args, kwargs)
        awaits_backward = kind in ("module", "compiled") and self._torch.is_grad_enabled()

        def leave(result: Any) -> None:
            inner(result)
            self._steps.forward_ends(awaits_backward)

        return leave

    def _enter(self, kind: str, args: Any, kwargs: Any) -> Callable[[Any], None]:
        """Until this call is left, no other is at the top level."""
        unlabel = self._label(kind, args, kwargs)
        with self._lock:
            self._open += 1

        def leave(result: Any) -> None:
            with self._lock:
                self._open = max(self._open - 1, 0)
            if unlabel:
                aside(unlabel, result)

        return leave

    def _label(self, kind: str, args: Any, kwargs: Any) -> Leave:
        leave: Leave = aside(self._labels.enter, kind, args, kwargs) if self._labels else None
        return leave

    def _capturing(self) -> bool:
        """What a CUDA graph captures does not run, and a step's synchronisation would spoil the capture."""
        return bool(self._torch.cuda.is_initialized() and self._torch.cuda.is_current_stream_capturing())


def _has_weights(module: Any) -> bool:
    return any(part._parameters or part._buffers for part in module.modules())


def _in_data_worker() -> bool:
    data = sys.modules.get("torch.utils.data")
    return data is not None and data.get_worker_info() is not None
