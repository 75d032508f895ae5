/* A hold's word, as in alloc/hold.h. */

#define NONE 0
#define HELD 1
#define OFFERED 2
#define QUEUED 3

#define WORD(version, peer, state) ((version) * 32 + (peer) * 4 + (state))
#define VERSION(word) ((word) / 32)
#define PEER(word) ((word) / 4 % 8)
#define STATE(word) ((word) % 4)
#define ENDED(word) WORD(VERSION(word) + 1, 0, NONE)

#define REF(number, version) ((version) * 4 + (number))
#define REF_NUMBER(ref) ((ref) % 4)
#define REF_VERSION(ref) ((ref) / 4)
#define MINE(ref, state) WORD(REF_VERSION(ref), me, state)
