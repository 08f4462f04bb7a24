"""Places in a model whose activations can be read or changed."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from torch import Tensor, nn

# It is shown the activations. A tensor that it returns takes their place.
Visitor = Callable[[Tensor], Tensor | None]


@dataclass(frozen=True)
class Site:
    """What goes into a module, or what comes out of it."""

    module: nn.Module
    side: Literal["input", "output"]
    index: int = 0  # which of several outputs
    before_hooks: bool = False  # whether to see the activations before the user's hooks do

    def visit(self, visitor: Visitor) -> AbstractContextManager[Any]:
        """Within the returned context, call `visitor` on every forward pass."""

        def on_input(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            changed = visitor(args[0] if args else kwargs["hidden_states"])
            if changed is None:
                return None
            if args:
                return (changed, *args[1:]), kwargs
            return args, kwargs | {"hidden_states": changed}

        def on_output(_: nn.Module, args: tuple[Any, ...], output: Any) -> Any:
            if isinstance(output, Tensor):
                return visitor(output)
            changed = visitor(output[self.index])
            if changed is None:
                return None
            return (*output[: self.index], changed, *output[self.index + 1 :])

        if self.side == "output":
            return self.module.register_forward_hook(on_output, prepend=self.before_hooks)
        return self.module.register_forward_pre_hook(
            on_input, prepend=self.before_hooks, with_kwargs=True
        )


@contextmanager
def visiting(visits: Iterable[tuple[Site, Visitor]]) -> Iterator[None]:
    """Visit many sites at once. Visitors of one site are called in the order given."""
    with ExitStack() as stack:
        for site, visitor in visits:
            stack.enter_context(site.visit(visitor))
        yield
