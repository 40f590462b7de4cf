from accel.identity.values import GROUPS as GROUPS  # MOVED
from accel.identity.values import Arguments as Arguments  # MOVED
from accel.identity.values import by_content as by_content  # MOVED
from accel.identity.values import job_key as job_key  # MOVED
from accel.identity.values import possible_filenames as possible_filenames  # MOVED
from accel.identity.values import references as references  # MOVED
from accel.identity.values import with_secrets as with_secrets  # MOVED
