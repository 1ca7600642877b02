from dougong.backend import *

run = run_model
