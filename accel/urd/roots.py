"""The jobs that urd names, which gc keeps."""

from accel.urd.database import Transaction


def kept_jobs(transaction: Transaction) -> set[str]:
    return {job for _, (_, jobs) in transaction.scan("scripts") for job in jobs}
