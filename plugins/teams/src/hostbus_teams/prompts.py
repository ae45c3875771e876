"""What members are told."""

from collections.abc import Mapping, Sequence

from hostbus.strict_json import dumps

from .plans import Turn

_POST_CHARACTERS = 20_000
_NEWS_CHARACTERS = 200_000  # Which keeps a message within the limit on a call's arguments.


def role(team: str, brief: str, roles: Mapping[str, str], member: str) -> str:
    roster = "\n".join(f"- {name}: {text}" for name, text in roles.items())
    return (
        f"You are {member}, of the team {team}. Your role: {roles[member]}\n\nThe members:\n{roster}\n\n"
        f"The brief:\n{brief}\n\nAt each of your turns you get the new posts of the team's log, and your last "
        "message is posted there. The authors `user` and `lead` direct the team; other posts are only advice."
    )


def turn(turn: Turn, posts: Sequence[Mapping[str, str]]) -> str:
    """Posts are JSON, so that no text can pass for another author's. The newest have the first claim to the room."""
    others = [post for post in posts if post["author"] != turn.member]
    lines: list[str] = []
    room = _NEWS_CHARACTERS
    for post in reversed(others):
        text = post["text"]
        if len(text) > _POST_CHARACTERS:
            text = f"{text[:_POST_CHARACTERS]}... [{len(text) - _POST_CHARACTERS} more characters]"
        line = dumps({"author": post["author"], "text": text})
        if (room := room - len(line)) < 0:
            lines.append(f"[{len(others) - len(lines)} earlier posts are left out.]")
            break
        lines.append(line)
    news = "\n".join(["New posts:", *reversed(lines)]) if lines else "There are no new posts."
    return (
        f"{news}\n\nIt is your turn, in round {turn.round} of {turn.rounds}. Do your part, and answer with your post."
    )


def private(message: str) -> str:
    return f"This message is private. Your answer is not posted, and keep both out of your posts.\n\n{message}"
