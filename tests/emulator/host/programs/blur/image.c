#include "image.h"

#include <stdlib.h>

Image makeCheckerboard(int width, int height) {
  Image new = {width, height, malloc(width * height)};
  for (int i = 0; i < width * height; i++) new.pixels[i] = (i % width / 3 + i / width / 2) % 2 * 240;
  return new;
}
