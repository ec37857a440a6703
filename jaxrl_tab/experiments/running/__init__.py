"""Running a sweep: from models and agents to a table of finished runs.

What is to be played:

    sweep          `jt.sweep`: checks the arguments, and leads through everything below
    tuning         two sweeps: one that tries every setting, and one that evaluates the best
    environments   each model, solved once
    pairings       each agent on each model
    frames         the coordinates and attributes of the result

Where it is played:

    shards         which task of a job array plays a run
    hosts          which of several processes
    devices        whether on the CPU or on an accelerator

How it is played:

    groups         the runs that share compiled programs, cut into blocks
    blocks         the three programs that start, advance and conclude a block
    programs       compiling them, or finding them in memory or in `program_cache`, on disk
    engine         the threads that play the blocks
    pacing         how much work goes into one call
    measurements   what is read off a finished block; `recordings` has what `record` adds
    progress       the progress bar
    interrupts     Ctrl-C
"""
