/* What the programs share: PROGRAM NAME THREADS. Work is in units of about two milliseconds of computing. */
#include <pascalops.h>
#include <stdlib.h>
#include <string.h>

#include "../burn.h"

static void __attribute__((noinline)) work(double units) { burn((long)(units * 250000)); }

#define IS(text) (!strcmp(argv[1], text))
