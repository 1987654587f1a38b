// SPDX-License-Identifier: GPL-2.0

import java.io.FileOutputStream;
import java.io.IOException;

/** See measured.h. */
public class Stacks {
    static long leaf(long x) {
        for (int i = 0; i < 2000; i++) {
            x = x * 6364136223846793005L + i;
        }
        return x;
    }

    static long middle(long x) {
        return leaf(x) + 1;
    }

    static long outer(int rounds) {
        long x = 0;
        for (int i = 0; i < rounds; i++) {
            x = middle(x);
        }
        return x;
    }

    static void nameThread(String name) throws IOException {
        try (var comm = new FileOutputStream("/proc/thread-self/comm")) {
            comm.write(name.getBytes());
        }
    }

    public static void main(String[] arguments) throws IOException {
        // Has all three compiled, so that each is a function of its own in the map.
        for (int i = 0; i < 20000; i++) {
            outer(1);
        }
        nameThread("measured");
        outer(100000);
        nameThread("done");
    }
}
