/* Fields that name a file of secrets or certificates, whose target is the `const char *` contents.
 * No message shows what is in one, nor text that might be a key out of place. */
#pragma once

#include "config/reader.h"

reader_function secret_files_key;
reader_function secret_files_pem;
