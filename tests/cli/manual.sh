#!/bin/bash
# manual.sh SHOAL SOURCE: every command's help, the man page, docs/command.md and the completion,
# against the commands and flags that the program really has.
set -eu -o pipefail
export LC_ALL=C
shoal=$1 source=$2
SHOAL_DIR=$(mktemp -d)
export SHOAL_DIR
trap 'rm -rf "$SHOAL_DIR"' EXIT
cd "$SHOAL_DIR"
# shellcheck disable=SC1091
. "$source/cli/shoal.bash"

fail() {
    echo "$*" >&2
    exit 1
}

same() {
    [[ $2 == "$3" ]] || fail "$1: wanted [$2], got [$3]"
}

offered() {
    COMP_WORDS=("$shoal" "$@") COMP_CWORD=$#
    _shoal
    printf '%s\n' "${COMPREPLY[@]}" | sort
}

flags_in() {
    { grep -oE -- '--[a-z][a-z-]*' || true; } | sed '/^--help$/d' | sort -u
}

manual=$(sed 's/\\-/-/g' "$source/cli/shoal.1")
commands=$("$shoal" --help | sed -nE 's/^  ([a-z]+) .*/\1/p' | sort)
[[ $commands == *stat* ]] || fail "no commands were found in the help"
same "completed commands" "$commands" "$(offered "")"
same "commands in the man page" "$commands" \
    "$(sed -nE 's/^\.SS "shoal ([a-z]+).*/\1/p' <<<"$manual" | sort)"
same "commands in the docs" "$commands" "$(sed -n 's/^## shoal //p' "$source/docs/command.md" | sort)"
same "groff's warnings" "" "$(groff -man -ww -z "$source/cli/shoal.1" 2>&1)"

for command in $commands; do
    help=$("$shoal" "$command" --help)
    [[ $help == "usage: shoal $command"*"example: shoal $command"* ]] || fail "$command: no example"
    same "$command --version" "$("$shoal" --version)" "$("$shoal" "$command" --version)"
    # The empty name abbreviates every option, so getopt lists them all.
    status=0
    refusal=$("$shoal" "$command" --=x 2>&1) || status=$?
    same "$command's status for a bad flag" 2 "$status"
    real=$(flags_in <<<"$refusal")
    same "$command's help" "$real" "$(sed '/^example:/,$d' <<<"$help" | flags_in)"
    same "$command's completion" "$real" "$(offered "$command" -- | flags_in)"
    same "$command in the man page" "$real" \
        "$(sed -n "/^\.SS \"shoal ${command}[ \"]/,/^\.S[SH]/p" <<<"$manual" | sed '$d' | flags_in)"
    same "$command's flags that the docs lack" "" "$(comm -23 <(echo "$real") \
        <(sed -n "/^## shoal $command\$/,/^## /p" "$source/docs/command.md" | flags_in) | xargs)"
done

same "actions" "list show verify" "$(offered checkpoint "" | xargs)"
same "after an action" "" "$(offered checkpoint list "")"
same "a rank's own flags" "" "$(offered run -n 1 -- python --)"

# shellcheck disable=SC2016
name='a b$(touch planted)'
export -f offered _shoal _shoal_offer _shoal_offer_domains
export shoal
same "a domain's name" "$(printf %q "$name")" \
    "$("$shoal" run -n 1 --domain "$name" -- bash -c 'offered stat a')"
[[ ! -e planted ]] || fail "completion ran a domain's name"
