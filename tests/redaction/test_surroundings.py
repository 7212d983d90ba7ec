"""Values that only their surroundings show to be secret, and lookalikes that are not."""

import json
import random
import string

import pytest

from herma.redaction.redactor import Redactor
from support.credentials import random_text

KEY = random_text(32, 1)
NUMBER = random_text(86, 2)
PASSWORD = random_text(9) + "7!x"
LETTERS = "".join(random.Random(1).choices("bcdfgh", k=12))
GROUPS = " ".join(LETTERS[at : at + 3] + end for at, end in zip((0, 3, 6, 9), "wxyz", strict=True))
SCRAMBLED = "".join(LETTERS[at : at + 3].capitalize() for at in (0, 3, 6, 9))
FINGERPRINT = random.Random(1).randbytes(20).hex().upper()
# `§` is where the value stands.
SECRETS = [
    ("private-key", NUMBER[:43], '{"kty": "EC", "d": "§"}'),
    ("private-key", NUMBER, '{"kty": "RSA", "p": "§", "q": "§", "qi": "§"}'),
    ("private-key", NUMBER, 'The key is {"kty": "RSA", "q": "§"}'),
    ("cookie", KEY, "cookies = {'theme': 'dark', 'connect.sid': '§'}"),
    ("cookie", KEY, 'get(url, cookies={"sid": "§"})'),
    ("cookie", KEY, 'sent {"cookies": {"sid": "§"}}'),
    ("cookie", KEY, '{"cookies": {"sid": "§", "lang": "ko"}}'),
    ("cookie", KEY, '{"cookies": [{"name": "__Secure-1PSID", "value": "§", "path": "/"}]}'),
    ("secret", KEY, 'gh secret set DEPLOY --body "§"'),
    ("secret", KEY, "az keyvault secret set --name db --value §"),
    ("secret", KEY, "Unseal Key 1: §"),
    ("password", PASSWORD, "Password #2: §"),
    ("password", "sunflower", "nmcli dev wifi connect Office password §"),
    ("password", GROUPS, "Gmail app password: §"),
    ("password", GROUPS, "앱 비밀번호: §입니다"),
    ("password", GROUPS, "SMTP_PASS=§"),
    ("password", SCRAMBLED, "관리자 암호를 §로 바꿨어요"),
    ("password", SCRAMBLED, "Log in with password § and look."),
    ("password", SCRAMBLED, "host=db password=§ sslmode=require"),
    ("password", PASSWORD, "| user | password |\n|---|---|\n| admin | § |"),
    ("password", PASSWORD, "user,Password,role\nadmin,§,owner"),
    ("password", PASSWORD, "echo $HOME\npassword §"),
    ("api-key", KEY, "my api key for the library site - §"),
    ("token", KEY, "token for prod = §"),
    ("password", PASSWORD, "the password of the admin account → § - keep it"),
    ("password", FINGERPRINT[:16], "gpg --passphrase § --sign"),
    ("secret", FINGERPRINT[:16], "gpg is set up.\nThe wifi key is §"),
    ("api-key", FINGERPRINT, "use the api key § there"),
    ("zapier-webhook", f"12345678/{LETTERS[:7]}", "https://hooks.zapier.com/hooks/catch/§/"),
    ("twitter-token", f"{'A' * 21}{KEY}%3D{NUMBER[:50]}", "\x1b[32m§ is set"),
]
HARMLESS = [
    "existingSecret: postgres-credentials-v2",
    "imagePullSecret: registry-login-2",
    "arn:aws:secretsmanager:ap-northeast-2:123456789012:secret:prod/db-AbC123",
    'mysql -u root -p"$MYSQL_ROOT_PASSWORD" -P3306',
    f"ssh-ed25519 {NUMBER[:66]}Pw dev@laptop",
    "https://hooks.zapier.com/hooks/catch/1234567/xxxxxxx/",
    "password: must have more than eight letters",
    "password: xxxx xxxx xxxx xxxx",
    "The password is in KeePassXC, and the token is localStorage's.",
    "비밀번호는 PostgreSQL에서 바꿔요",
    "connect(password=dbPwdFromEnv, user=name)",
    "Token 1: tokenization",
    "the token for each word - see Tokenizer.encode(text)",
    f"gpg: using RSA key {FINGERPRINT}",
    f"gpg: key {FINGERPRINT[-16:]}: secret key imported",
    f"gpg --recv-key 0x{FINGERPRINT[-16:]}",
    f"gpg --export-secret-keys {FINGERPRINT}",
    f"signed with key {FINGERPRINT}",
    f"GPG 키 {FINGERPRINT}로 서명",
    '{"cookies": {"weight": "250g", "flavour": "chocolate-chip"}}',
    json.dumps({"q": NUMBER[:44], "d": NUMBER.encode().hex()[:64]}),
]


@pytest.fixture(scope="module")
def redactor():
    return Redactor()


@pytest.mark.parametrize(("kind", "value", "place"), SECRETS, ids=range(len(SECRETS)))
def test_only_the_value_is_masked(redactor, kind, value, place):
    text, masked = place.replace("§", value), place.replace("§", f"[REDACTED:{kind}]")
    assert redactor.text(text) == masked
    assert json.loads(redactor.text(json.dumps({"output": text}))) == {"output": masked}


@pytest.mark.parametrize("line", HARMLESS, ids=range(len(HARMLESS)))
def test_a_lookalike_stays(redactor, line):
    assert redactor.text(line) == line


@pytest.mark.parametrize("name", ["d", "cookies"])
def test_json_under_a_telling_name_is_still_read_as_json(redactor, name):
    masked = redactor.value({name: json.dumps({"pin": 482913})})
    assert json.loads(masked[name]) == {"pin": "[REDACTED:pin]"}


def test_few_random_passwords_of_letters_alone_pass_for_identifiers(redactor):
    rng = random.Random(0)
    lines = [f"비번은 {''.join(rng.choices(string.ascii_letters, k=14))}야" for _ in range(200)]
    assert sum(redactor.text(line) == line for line in lines) < 40
