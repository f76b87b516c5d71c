// The operand lists of `wgmma`, which names each of its accumulators in the instruction.
//
// SUM_NAMES_N and SUM_OPERANDS_N are those of a 64×N product, of which a thread holds N / 2 sums.
#pragma once

// clang-format off
#define EIGHT_SUMS(d, i) \
  "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), \
  "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7])

#define SUM_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define SUM_NAMES_32 SUM_NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define SUM_NAMES_48 SUM_NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define SUM_NAMES_64 SUM_NAMES_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define SUM_NAMES_80 SUM_NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define SUM_NAMES_96 SUM_NAMES_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define SUM_NAMES_112 SUM_NAMES_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define SUM_NAMES_128 SUM_NAMES_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define SUM_NAMES_144 SUM_NAMES_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define SUM_NAMES_160 SUM_NAMES_144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define SUM_NAMES_176 SUM_NAMES_160 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define SUM_NAMES_192 SUM_NAMES_176 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define SUM_NAMES_208 SUM_NAMES_192 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define SUM_NAMES_224 SUM_NAMES_208 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define SUM_NAMES_240 SUM_NAMES_224 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define SUM_NAMES_256 SUM_NAMES_240 ", %120, %121, %122, %123, %124, %125, %126, %127"

#define SUM_OPERANDS_16(d) EIGHT_SUMS(d, 0)
#define SUM_OPERANDS_32(d) SUM_OPERANDS_16(d), EIGHT_SUMS(d, 8)
#define SUM_OPERANDS_48(d) SUM_OPERANDS_32(d), EIGHT_SUMS(d, 16)
#define SUM_OPERANDS_64(d) SUM_OPERANDS_48(d), EIGHT_SUMS(d, 24)
#define SUM_OPERANDS_80(d) SUM_OPERANDS_64(d), EIGHT_SUMS(d, 32)
#define SUM_OPERANDS_96(d) SUM_OPERANDS_80(d), EIGHT_SUMS(d, 40)
#define SUM_OPERANDS_112(d) SUM_OPERANDS_96(d), EIGHT_SUMS(d, 48)
#define SUM_OPERANDS_128(d) SUM_OPERANDS_112(d), EIGHT_SUMS(d, 56)
#define SUM_OPERANDS_144(d) SUM_OPERANDS_128(d), EIGHT_SUMS(d, 64)
#define SUM_OPERANDS_160(d) SUM_OPERANDS_144(d), EIGHT_SUMS(d, 72)
#define SUM_OPERANDS_176(d) SUM_OPERANDS_160(d), EIGHT_SUMS(d, 80)
#define SUM_OPERANDS_192(d) SUM_OPERANDS_176(d), EIGHT_SUMS(d, 88)
#define SUM_OPERANDS_208(d) SUM_OPERANDS_192(d), EIGHT_SUMS(d, 96)
#define SUM_OPERANDS_224(d) SUM_OPERANDS_208(d), EIGHT_SUMS(d, 104)
#define SUM_OPERANDS_240(d) SUM_OPERANDS_224(d), EIGHT_SUMS(d, 112)
#define SUM_OPERANDS_256(d) SUM_OPERANDS_240(d), EIGHT_SUMS(d, 120)

// Each N, with the names of the six operands that may follow its sums.
#define EACH_WGMMA_WIDTH(DEFINE) \
  DEFINE(16, "%8", "%9", "%10", "%11", "%12", "%13") \
  DEFINE(32, "%16", "%17", "%18", "%19", "%20", "%21") \
  DEFINE(48, "%24", "%25", "%26", "%27", "%28", "%29") \
  DEFINE(64, "%32", "%33", "%34", "%35", "%36", "%37") \
  DEFINE(80, "%40", "%41", "%42", "%43", "%44", "%45") \
  DEFINE(96, "%48", "%49", "%50", "%51", "%52", "%53") \
  DEFINE(112, "%56", "%57", "%58", "%59", "%60", "%61") \
  DEFINE(128, "%64", "%65", "%66", "%67", "%68", "%69") \
  DEFINE(144, "%72", "%73", "%74", "%75", "%76", "%77") \
  DEFINE(160, "%80", "%81", "%82", "%83", "%84", "%85") \
  DEFINE(176, "%88", "%89", "%90", "%91", "%92", "%93") \
  DEFINE(192, "%96", "%97", "%98", "%99", "%100", "%101") \
  DEFINE(208, "%104", "%105", "%106", "%107", "%108", "%109") \
  DEFINE(224, "%112", "%113", "%114", "%115", "%116", "%117") \
  DEFINE(240, "%120", "%121", "%122", "%123", "%124", "%125") \
  DEFINE(256, "%128", "%129", "%130", "%131", "%132", "%133")
// clang-format on
