"""Git repositories for tests."""

from support import user


def commit(repository):
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    user.run(*git, "init", "--quiet")
    user.run(*git, "add", "--all")
    user.run(*git, "commit", "--quiet", "--allow-empty", "--no-gpg-sign", "--message=A change")
