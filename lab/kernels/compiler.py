"""numba's compiler, without the work that this package's kernels do not need. That saves about a third of its time."""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.types.containers import Tuple
from numba.core.types.misc import unliteral


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Optimised once, when its helpers are linked in."""

    def add_ir_module(self, module: Any) -> None:
        if module.name == "wrapper":  # it unpacks Python's arguments: often longer than the kernel, and never hot
            for function in module.functions:
                if function.name.startswith("_ZN7cpython"):
                    function.attributes.add("noinline")
                    function.attributes.add("optnone")
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        # numba's first round is there to prune reference counts, and kernels keep none.
        module.data_layout = self._codegen._data_layout


class _HelperLibrary(_KernelLibrary):
    """Only ever linked into kernels, so it is neither optimised nor turned into machine code."""

    @property
    def codegen(self) -> "_HelperLibrary":
        return self

    def set_env(self, name: str, environment: Any) -> None:
        """numba would write to a variable in the machine code here."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def compile_plain_types(dispatcher: Any) -> None:
    """numba would compile a function again for each whole number that it is called with."""

    def plain(kind: Any) -> Any:
        return Tuple([plain(part) for part in kind]) if type(kind) is Tuple else unliteral(kind)

    compile_as_given = dispatcher.compile
    dispatcher.compile = lambda signature: compile_as_given(tuple(map(plain, signature)))


class KernelCompiler(Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> Any:
        state = self.state
        library = _HelperLibrary if state.flags.no_cpython_wrapper else _KernelLibrary
        state.library = library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        return super().define_pipelines()
