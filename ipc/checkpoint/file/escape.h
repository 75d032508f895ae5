/* Any C string as a JSON string, by percent-encoding the few bytes that need it. */
#pragma once

/* In a tensor's key, this stands between the object's name and the part's. */
#define PART_SEPARATOR "#"

/* The key that safetensors keeps for itself. */
#define METADATA_KEY "__metadata__"

/* Both return a new string, or NULL if malloc fails. A '%' that starts no escape stays as it is. */
char *percent_encode(const char *text);
char *percent_decode(const char *encoded);
