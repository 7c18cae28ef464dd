"""What an account or a token may do."""

from enum import StrEnum


class Role(StrEnum):
    """A viewer reads. A member also submits, triages and edits rules and schedules. An admin also runs the lab."""

    VIEWER = "viewer"
    MEMBER = "member"
    ADMIN = "admin"
    WORKER = "worker"  # only of tokens: it reaches batches and their files, which no other role does

    def includes(self, other: "Role") -> bool:
        if Role.WORKER in (self, other):
            return self is other
        return USER_ROLES.index(self) >= USER_ROLES.index(other)


USER_ROLES = (Role.VIEWER, Role.MEMBER, Role.ADMIN)
