"""An interpreter for user code, which lets the tracer record both sides of a branch on the parameters.

A direct call with traced arguments fails at `if x > 0`, because the condition has no value, and at `math.exp(x)`,
because `math` does not dispatch on its arguments. `tracing` then calls the function through this package.

Branches
--------
A *path* is one assignment of True or False to each traced condition. For

    if x > 0:
        y = np.log(x)
    else:
        y = 0.0

1. `Interpreter` passes the statement to `PathExplorer.explore`, which opens a journal on the heap and runs it.
2. `Traced.__bool__` asks the explorer for the value of `x > 0`. A new condition is assumed to be True.
3. The explorer undoes the journalled changes, and runs the statement again with the condition False.
4. `Merger` combines the two sets of changes: `y` becomes `where(x > 0, log(x), 0.0)`.

Merging after every statement keeps the cost linear in the number of sequential branches. Values that `where` cannot
combine, such as two strings or arrays of different shapes, become a `Conflict`, and reading one branches again on its
condition. A statement's result is its `Exits`: for each way of leaving it (falling through, `return`, `break`,
`continue`, an exception), the condition, the value and the pending changes. Only exits of the same kind are merged,
and the next statement runs on the exit that falls through.

Hooks
-----
The interpreter implements only control flow. Python evaluates each expression and simple statement, after `source`
has rewritten its calls, reads and writes to go through `Hooks`. For example, `a.b[i] = f(x)` becomes

    hooks.wrap_target(hooks.get_attribute(a, "b"))[i] = hooks.adapt(f)(x)

A read resolves conflicts. A write first saves the object in the journal. A call interprets a user function, or applies
the override of a library function. Before code runs without hooks, every object that it can reach is journalled.

An *opaque* function has no usable source, or has syntax that the interpreter does not implement. It runs as a single
statement, once for each path through it, with proxies for its globals so that its calls are still intercepted.

Modules
-------
Each imports only those above it.

    source         finds and rewrites a function's statements
    reachability   finds the objects that code without hooks can modify
    proxy          is the base class of the proxies
    merging        merges the values and heap changes of two paths
    paths          explores paths and joins their exits
    tracking       journals the objects that are about to be read or modified
    library_calls  calls library functions
    hooks          is the interface that rewritten code calls
    scopes         holds the variables of one call
    opaque         calls opaque functions
    interpreter    executes statements
"""
