"""The keeper, which restarts whatever crashes or hangs between deploys.

    guard   restarts `watch` if that dies or stops beating, and `watch` does the same for it
    watch   polls the gateway, and runs `mend` when anything is amiss
    mend    looks closely, makes one repair, and exits
    wake    starts and stops on-demand lanes as the gateway asks; `watch` runs it only on a host that has any

The first two always stay in memory, so they import next to nothing.
"""
