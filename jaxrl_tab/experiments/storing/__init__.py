"""Storing a sweep: what a result holds, its file, and how saved runs are resumed, extended and pooled.

What a result is:

    variables      the table of its variables and coordinates
    provenance     the software and the device that played each run
    choices        what it records about tuning
    run_table      its runs as rows, while they come in
    results        the same as an xarray Dataset, and as a netCDF file
    migrations     files in earlier formats
    caveats        what a user must know before trusting it

Resuming and extending:

    store          the file `OUT`, with the work in progress that `parts` keeps beside it
    matching       which saved pairings are those of a new sweep
    revisions      which changes to this package have made them the runs of another algorithm
    reuse          taking the runs that match, and saying why the others do not
    additions      keeping what a user has added to the file

Pooling:

    merging        the shards of one study
    joining        whole results of different studies
"""
