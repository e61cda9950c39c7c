import java.io.*;
import java.nio.charset.StandardCharsets;
import java.util.*;
import org.apache.rocketmq.broker.filter.MessageEvaluationContext;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.filter.FilterFactory;
import org.apache.rocketmq.filter.expression.Expression;
import org.apache.rocketmq.filter.expression.MQFilterException;
import org.apache.rocketmq.filter.parser.SelectorParser;
import org.apache.rocketmq.filter.parser.SelectorParserConstants;

/**
 * Judges SQL92 filters with RocketMQ's own classes.
 *
 * <p>Each line of input is an expression and then messages' properties, in hex with commas between.
 * Its answer is "refused", or a letter for each message: True, False, Unknown or Error. A leading
 * "~" says that RocketMQ ignored the end of the expression.
 */
public class Oracle {
    public static void main(String[] arguments) {
        var answers = new PrintWriter(System.out);
        new BufferedReader(new InputStreamReader(System.in))
                .lines()
                .forEach(line -> answers.println(judge(line.split(",", -1))));
        answers.flush();
    }

    private static String judge(String[] fields) {
        String text = decode(fields[0]);
        try {
            Expression expression = FilterFactory.INSTANCE.get("SQL92").compile(text);
            var answer = new StringBuilder(isReadToItsEnd(text) ? "" : "~");
            Arrays.stream(fields).skip(1).forEach(hex -> answer.append(evaluate(expression, hex)));
            return answer.toString();
        } catch (MQFilterException e) {
            return "refused";
        }
    }

    private static boolean isReadToItsEnd(String text) {
        try {
            var parser = new SelectorParser(new StringReader(text));
            parser.JmsSelector();
            return parser.getNextToken().kind == SelectorParserConstants.EOF;
        } catch (Exception e) {
            throw new IllegalStateException("it was parsed before: " + text, e);
        }
    }

    private static char evaluate(Expression expression, String hex) {
        var properties = MessageDecoder.string2messageProperties(decode(hex));
        try {
            Object value = expression.evaluate(new MessageEvaluationContext(properties));
            return value == null ? 'U' : value.equals(true) ? 'T' : 'F';
        } catch (Exception e) {
            return 'E';
        }
    }

    private static String decode(String hex) {
        return new String(HexFormat.of().parseHex(hex), StandardCharsets.UTF_8);
    }
}
