// Problem set 2: blur an image and invert it, in a project of several files.
#include <cstdio>
#include <cstdlib>

#include "image.h"

int main(int argc, char *argv[]) {
  if (argc != 4) return 1;
  Image image = makeCheckerboard(atoi(argv[1]), atoi(argv[2]));
  blur(image);
  invert(image);
  printf("P2\n# %s\n%d %d\n255\n", argv[3], image.width, image.height);
  for (int i = 0; i < image.width * image.height; i++)
    printf("%3d%c", image.pixels[i], (i + 1) % image.width ? ' ' : '\n');
}
