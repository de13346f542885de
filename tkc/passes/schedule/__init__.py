"""Decide when each task runs and on which warps, and then rewrite the kernel to say so.

graph       the tasks, and the edges between them
loads       what the edges allow each load: to be copied, led or handed to a producer
following   what a producer must repeat to find a load, and which scalars it must be sent
skew        which dots of a loop could run an iteration late
search      each division into `roles`, at each occupancy ...
  sizing    ... gets channels as deep as its budgets allow (see `pressure`), a `dot_order` ...
  costs     ... and an estimate of its time. The cheapest is the `plan.Schedule`.
order       the steps of each region
expand      the computing warps' code, with the `stages` of each pipelined loop
producer    the loading warps' code, and in `widener` that for the operands that they widen
rotate      each skewed loop, in both roles
teams       a second set of computing warps, to overlap an epilogue with the next products
"""
