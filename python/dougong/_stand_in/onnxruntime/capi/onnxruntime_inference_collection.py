from dougong._ort.api import *
from dougong._ort.session import Session as Session
