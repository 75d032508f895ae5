# Completion for shoal(1).
# shellcheck shell=bash

# Adds the words that begin as $current does. Not compgen -W, which would expand a domain's name.
_shoal_offer() {
    local word
    for word; do
        printf -v word %q "$word"
        [[ $word == "$current"* ]] && COMPREPLY+=("$word")
    done
}

_shoal_offer_domains() {
    local name
    while read -r _ _ _ _ _ _ name; do
        _shoal_offer "$name"
    done < <("${COMP_WORDS[0]}" ls 2>/dev/null | tail -n +2)
}

# Where nothing is offered, bash completes the names of files.
_shoal() {
    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} flags=()
    local before=" ${COMP_WORDS[*]:2:COMP_CWORD>2?COMP_CWORD-2:0} "
    COMPREPLY=()
    if ((COMP_CWORD == 1)); then
        if [[ $current == -* ]]; then
            _shoal_offer --help --version
        else
            _shoal_offer run ls stat top check checkpoint bench doctor gc
        fi
        return 0
    fi
    case ${COMP_WORDS[1]} in
    run)
        flags=(--ranks --max-restarts --restart-group --prefix --no-pin --pin-to-gpu --grace --domain
            --capacity)
        ;;
    stat) flags=(--json --prometheus --interval) ;;
    top) flags=(--interval --count) ;;
    checkpoint) flags=(--json --step) ;;
    bench)
        flags=(--sizes --wait --touch --rate --seconds --cpus --nodes --memory-node --matrix
            --only-matrix --json --report --quiet)
        ;;
    gc) flags=(--dry-run) ;;
    esac
    if [[ $previous == -- && ${COMP_WORDS[1]} == run ]]; then
        mapfile -t COMPREPLY < <(compgen -c -- "$current")
    elif [[ $current == -* && $before != *" -- "* ]]; then
        _shoal_offer "${flags[@]}" --help
    elif [[ $previous == --wait ]]; then
        _shoal_offer spin sleep adaptive
    elif [[ $previous != @(-[in]|--@(interval|count|step|sizes|rate|seconds|cpus|*node*|report)) ]]; then
        case ${COMP_WORDS[1]} in
        ls | stat | top | check) _shoal_offer_domains ;;
        bench) _shoal_offer ring tensor rendezvous mailbox pipe socket ;;
        checkpoint) [[ $before == *" "@(list|show|verify)" "* ]] || _shoal_offer list show verify ;;
        esac
    fi
    return 0
}

complete -o default -F _shoal shoal
