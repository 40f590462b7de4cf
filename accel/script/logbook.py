from accel.script.running import Logbook as Logbook  # MOVED
from accel.script.running import Unseen as Unseen  # MOVED
from accel.script.running import explain_failure as explain_failure  # MOVED
