"""Run a study, given as JSON, a number of times, and print the seconds of each."""

import gc
import json
import sys
import timeit

import jaxrl_tab as jt

if __name__ == "__main__":
    study = jt.Study(**json.loads(sys.argv[1]))
    print(json.dumps(timeit.repeat(study.run, setup=gc.enable, repeat=int(sys.argv[2]), number=1)))
