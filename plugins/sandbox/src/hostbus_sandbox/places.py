"""The places on a machine that a sandbox hides."""

import os
from pathlib import Path

from .paths import real

TMP = real("/tmp")

_IN_HOME = """
    .ssh .gnupg .aws .azure .kube .docker .oci .password-store .pki .mozilla .codex .claude .claude.json .gemini
    .netrc .git-credentials .git-credential-cache .npmrc .pypirc .pgpass .my.cnf .s3cfg .boto .vault-token
    .cargo/credentials .cargo/credentials.toml .gem/credentials .terraform.d/credentials.tfrc.json
    .cache/huggingface/token .cache/huggingface/stored_tokens .cache/git/credential
    .local/share/keyrings .local/share/python_keyring .local/share/uv/credentials .local/share/opencode/auth.json
    .bash_history .zsh_history Library/Keychains
"""
_IN_CONFIG = "gh glab-cli hub gcloud op rclone sops temporalio github-copilot git/credentials google-chrome chromium"
# /proc has the host's environment, and /run the sockets of services that would act for a command.
_OF_SYSTEM = """
    /proc /dev /run /etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/ssl/private
    /etc/ssh/ssh_host_rsa_key /etc/ssh/ssh_host_ecdsa_key /etc/ssh/ssh_host_ed25519_key
"""
_NAMED_BY = "SSH_AUTH_SOCK GNUPGHOME KUBECONFIG NETRC AWS_SHARED_CREDENTIALS_FILE GOOGLE_APPLICATION_CREDENTIALS"


def config_folders() -> set[str]:
    usual = f"{Path.home()}/.config"
    return {usual, os.environ.get("XDG_CONFIG_HOME") or usual}


def secret_places() -> list[str]:
    """Where credentials usually are, whether or not they exist here. Links are not yet resolved."""
    home = str(Path.home())
    named = (part for name in _NAMED_BY.split() for part in os.environ.get(name, "").split(os.pathsep))
    return [
        *(f"{home}/{name}" for name in _IN_HOME.split()),
        *(f"{folder}/{name}" for folder in config_folders() for name in _IN_CONFIG.split()),
        *_OF_SYSTEM.split(),
        *(part for part in named if part.startswith("/")),
    ]
